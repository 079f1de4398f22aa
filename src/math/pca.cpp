#include "math/pca.h"

#include <Eigen/Eigenvalues>
#include <cmath>
#include <numeric>

#include "math/eigen.h"

namespace forevec {

// The Gram matrix has the same nonzero eigenvalues as the scatter matrix, and is smaller if there
// are fewer points than dimensions.
Pca::Pca(const Matrix& vectors, int row_count) {
  Columns points(vectors.column_count, row_count);
  int point_count = 0;
  for (int row = 0; row < row_count; ++row) {
    if (!view_as_columns(vectors).col(row).isZero(0))
      points.col(point_count++) = view_as_columns(vectors).col(row);
  }
  if (point_count < 2) return;
  const Eigen::VectorXf mean_vector = points.leftCols(point_count).rowwise().mean();
  mean_vector_.assign(mean_vector.begin(), mean_vector.end());
  points = Columns(points.leftCols(point_count).colwise() - mean_vector);

  const bool use_gram_matrix = points.cols() < points.rows();
  const Columns transposed_points = points.transpose();
  const Eigen::SelfAdjointEigenSolver<Columns> solver(
      use_gram_matrix ? compute_inner_products(points, points)
                      : compute_inner_products(transposed_points, transposed_points));
  const Eigen::VectorXf eigenvalues = solver.eigenvalues().reverse();
  const float tolerance = std::max(1e-6F * eigenvalues[0], 1e-10F);
  for (const float value : eigenvalues) {
    if (value > tolerance) variances_.push_back(value / static_cast<float>(point_count));
  }
  Columns components = solver.eigenvectors().rowwise().reverse().leftCols(variances_.size());
  if (use_gram_matrix)
    components = compute_inner_products(transposed_points, components).colwise().normalized();
  components_ = to_matrix(components);
}

double Pca::get_explained_variance(int top_k) const {
  return std::accumulate(variances_.begin(), variances_.begin() + top_k, 0.0) /
         std::accumulate(variances_.begin(), variances_.end(), 0.0);
}

float Pca::get_component_scale(int component, int top_k, double strength) const {
  return static_cast<float>(std::pow(variances_[top_k - 1] / variances_[component], strength / 2));
}

Matrix Pca::make_projection(int top_k, double strength) const {
  Columns weights = view_as_columns(components_).leftCols(top_k);
  for (int component = 0; component < top_k; ++component)
    weights.col(component) *= get_component_scale(component, top_k, strength);
  return to_matrix(weights);
}

Matrix Pca::make_whitening(int top_k, double strength) const {
  const Columns basis = view_as_columns(components_).leftCols(top_k).transpose();
  Columns scale_update = basis;
  for (int component = 0; component < top_k; ++component)
    scale_update.row(component) *= get_component_scale(component, top_k, strength) - 1;
  Columns transform = compute_inner_products(basis, scale_update);
  transform.diagonal().array() += 1;
  return to_matrix(transform);
}

}  // namespace forevec
