#include "math/linear_algebra.h"

#include <algorithm>
#include <limits>
#include <numeric>
#include <utility>

#include "math/eigen.h"
#include "math/vectors.h"

namespace forevec {
namespace {

using Eigen::VectorXf;

constexpr int block_size = 256;  // Points per matrix product, to bound memory.

Eigen::Map<Columns> view_as_mutable_columns(Matrix& matrix) {
  return {matrix.values.data(), matrix.column_count, matrix.row_count};
}

Columns compute_squared_distances(const Columns& left, const Columns& right) {
  Columns squares = -2 * compute_inner_products(left, right);
  squares.colwise() += VectorXf(left.colwise().squaredNorm());
  squares.rowwise() += Eigen::RowVectorXf(right.colwise().squaredNorm());
  return squares.cwiseMax(0);
}

// Gram-Schmidt. A linearly dependent column is set to zero, because its residual is only rounding
// error.
void orthonormalize(Columns& basis) {
  for (int column = 0; column < basis.cols(); ++column) {
    const float initial_norm = basis.col(column).norm();
    for (int previous_column = 0; previous_column < column; ++previous_column) {
      basis.col(column) -=
          basis.col(previous_column).dot(basis.col(column)) * basis.col(previous_column);
    }
    const float residual_norm = basis.col(column).norm();
    basis.col(column) *= residual_norm > 1e-4F * initial_norm ? 1 / residual_norm : 0;
  }
}

// Only the span of the components is needed, so subspace iteration replaces `Pca`, whose
// eigendecomposition takes cubic time.
Columns compute_principal_subspace(const Columns& points, int dimensions, Random& random) {
  constexpr int iteration_count = 6;
  const Columns transposed_points = points.transpose();
  Columns basis(points.rows(), dimensions);
  for (float& value : std::span(basis.data(), basis.size())) value = random.next_uniform() - 0.5;
  for (int iteration = 0; iteration < iteration_count; ++iteration) {
    Columns scores = compute_inner_products(points, basis);
    orthonormalize(scores);
    basis = compute_inner_products(transposed_points, scores);
    orthonormalize(basis);
  }
  return basis;
}

}  // namespace

std::vector<int> sample_indices(int count, int max_count, Random& random) {
  std::vector<int> indices(count);
  std::ranges::iota(indices, 0);
  return random.sample(std::move(indices), max_count);
}

Matrix center_and_reduce(const Matrix& vectors, int dimensions, Random& random) {
  constexpr int sample_size = 4000;
  dimensions = std::min({dimensions, vectors.row_count, vectors.column_count});
  const Matrix mean = compute_centroids(vectors, std::vector<int>(vectors.row_count), 1);
  const VectorXf mean_vector = view_as_columns(mean);

  const Matrix sample =
      gather_rows(vectors, sample_indices(vectors.row_count, sample_size, random));
  const Columns basis = compute_principal_subspace(view_as_columns(sample).colwise() - mean_vector,
                                                   dimensions, random);

  Matrix points = Matrix::zeros(vectors.row_count, dimensions);
  for (int first_point = 0; first_point < vectors.row_count; first_point += block_size) {
    const int count = std::min(block_size, vectors.row_count - first_point);
    view_as_mutable_columns(points).middleCols(first_point, count) = compute_inner_products(
        basis, view_as_columns(vectors).middleCols(first_point, count).colwise() - mean_vector);
  }
  for (int point = 0; point < points.row_count; ++point)
    view_as_mutable_columns(points).col(point).normalize();
  return points;
}

void normalize(std::span<float> vector) {
  Eigen::Map<VectorXf>(vector.data(), std::ssize(vector)).normalize();
}

Matrix compute_similarities(const Matrix& points, const Matrix& centroids,
                            const CancellationCheck& check_cancelled) {
  Matrix similarities = Matrix::zeros(points.row_count, centroids.row_count);
  if (centroids.values.empty()) return similarities;
  const Columns candidate_columns = view_as_columns(centroids);
  for (int first_point = 0; first_point < points.row_count; first_point += block_size) {
    check_cancelled();
    const int count = std::min(block_size, points.row_count - first_point);
    view_as_mutable_columns(similarities).middleCols(first_point, count) = compute_inner_products(
        candidate_columns, view_as_columns(points).middleCols(first_point, count));
  }
  return similarities;
}

KernelAlignment compute_kernel_alignment(const Matrix& first, const Matrix& second) {
  const auto compute_kernel = [](const Matrix& points) {
    const Matrix mean = compute_centroids(points, std::vector<int>(points.row_count), 1);
    const Columns centered = view_as_columns(points).colwise() - VectorXf(view_as_columns(mean));
    Columns kernel = compute_inner_products(centered, centered);
    kernel.diagonal().setZero();
    return std::pair(Columns(kernel.normalized()), centered.norm());
  };
  const auto [first_kernel, first_norm] = compute_kernel(first);
  const auto [second_kernel, second_norm] = compute_kernel(second);
  return {first_kernel.cwiseProduct(second_kernel).sum(), first_norm, second_norm};
}

Matrix compute_pairwise_distances(const Matrix& points) {
  Matrix distances = Matrix::zeros(points.row_count, points.row_count);
  view_as_mutable_columns(distances) =
      compute_squared_distances(view_as_columns(points), view_as_columns(points)).cwiseSqrt();
  return distances;
}

Matrix compute_centroids(const Matrix& points, std::span<const int> clusters, int cluster_count) {
  Eigen::MatrixXd sums = Eigen::MatrixXd::Zero(points.column_count, cluster_count);
  std::vector<int> sizes(cluster_count);
  for (int point = 0; point < points.row_count; ++point) {
    sums.col(clusters[point]) += view_as_columns(points).col(point).cast<double>();
    ++sizes[clusters[point]];
  }
  Matrix centroids = Matrix::zeros(cluster_count, points.column_count);
  for (int cluster = 0; cluster < cluster_count; ++cluster) {
    view_as_mutable_columns(centroids).col(cluster) =
        (sums.col(cluster) / std::max(1, sizes[cluster])).cast<float>();
  }
  return centroids;
}

std::vector<Neighbor> find_nearest_neighbors(const Matrix& points, const Matrix& candidates,
                                             int neighbor_count,
                                             const CancellationCheck& check_cancelled) {
  const Columns candidate_columns = view_as_columns(candidates);
  std::vector<Neighbor> neighbors(static_cast<std::size_t>(points.row_count) * neighbor_count,
                                  {0, std::numeric_limits<float>::infinity()});
  for (int first_point = 0; first_point < points.row_count; first_point += block_size) {
    check_cancelled();
    const Columns squares = compute_squared_distances(
        candidate_columns, view_as_columns(points).middleCols(
                               first_point, std::min(block_size, points.row_count - first_point)));
    for (int point = 0; point < squares.cols(); ++point) {
      const auto point_neighbors = std::span(neighbors).subspan(
          static_cast<std::size_t>(first_point + point) * neighbor_count);
      for (int candidate_index = 0; candidate_index < candidates.row_count; ++candidate_index) {
        const float distance = squares(candidate_index, point);
        int insert_index = neighbor_count;
        for (; insert_index > 0 && distance < point_neighbors[insert_index - 1].squared_distance;
             --insert_index) {
          if (insert_index < neighbor_count)
            point_neighbors[insert_index] = point_neighbors[insert_index - 1];
        }
        if (insert_index < neighbor_count)
          point_neighbors[insert_index] = {candidate_index, distance};
      }
    }
  }
  return neighbors;
}

}  // namespace forevec
