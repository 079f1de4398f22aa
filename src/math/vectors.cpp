#include "math/vectors.h"

#include <algorithm>
#include <limits>

#include "math/eigen.h"

namespace forevec {
namespace {

using Eigen::VectorXf;

constexpr float infinity = std::numeric_limits<float>::infinity();

std::vector<int> compute_column_argmax(const Columns& scores) {
  std::vector<int> indices(scores.cols());
  for (int column = 0; column < scores.cols(); ++column)
    scores.col(column).maxCoeff(&indices[column]);
  return indices;
}

// k-means++: samples each point with probability proportional to its squared distance from the
// nearest centroid.
Columns initialize_centroids(const Columns& points, int cluster_count, Random& random) {
  Columns centroids(points.rows(), cluster_count);
  VectorXf distances = VectorXf::Constant(points.cols(), infinity);
  int selected_point = random.next_index(points.cols());
  for (int cluster = 0; cluster < cluster_count; ++cluster) {
    centroids.col(cluster) = points.col(selected_point);
    for (int point = 0; point < points.cols(); ++point) {
      const float distance = (points.col(point) - points.col(selected_point)).squaredNorm();
      distances[point] = std::min(distances[point], distance);
    }
    double remaining_weight = random.next_uniform() * distances.sum();
    for (selected_point = 0;
         selected_point + 1 < points.cols() && remaining_weight >= distances[selected_point];
         ++selected_point) {
      remaining_weight -= distances[selected_point];
    }
  }
  return centroids;
}

struct KMeansResult {
  std::vector<int> assignments;
  double inertia = infinity;
};

// Lloyd's algorithm. The centroid of an empty cluster is left unchanged.
KMeansResult run_lloyd_iterations(const Columns& points, Columns centroids) {
  constexpr int max_iterations = 300;
  constexpr double tolerance = 1e-5;
  KMeansResult result;
  for (int iteration = 0; iteration < max_iterations; ++iteration) {
    Columns scores = compute_inner_products(centroids, points);
    scores.colwise() -= VectorXf(centroids.colwise().squaredNorm() / 2);
    KMeansResult next{compute_column_argmax(scores), 0};

    Columns sums = Columns::Zero(centroids.rows(), centroids.cols());
    std::vector<int> sizes(centroids.cols());
    for (int point = 0; point < points.cols(); ++point) {
      const int cluster = next.assignments[point];
      next.inertia += (points.col(point) - centroids.col(cluster)).squaredNorm();
      sums.col(cluster) += points.col(point);
      ++sizes[cluster];
    }
    for (int cluster = 0; cluster < centroids.cols(); ++cluster) {
      if (sizes[cluster] > 0) centroids.col(cluster) = sums.col(cluster) / sizes[cluster];
    }
    const bool has_converged = next.inertia >= result.inertia * (1 - tolerance);
    result = std::move(next);
    if (has_converged) break;
  }
  return result;
}

}  // namespace

Columns compute_inner_products(const Columns& left, const Columns& right) {
  return left.transpose() * right;
}

Matrix gather_rows(const Matrix& matrix, std::span<const int> rows) {
  Matrix result = Matrix::zeros(static_cast<int>(rows.size()), matrix.column_count);
  for (std::size_t index = 0; index < rows.size(); ++index) {
    std::ranges::copy(matrix.row(rows[index]), result.row(index).begin());
  }
  return result;
}

std::vector<int> run_k_means(const Matrix& vectors, int cluster_count, Random random,
                             int run_count) {
  // Centering reduces cancellation error, because embeddings lie close together.
  const VectorXf mean_vector = view_as_columns(vectors).rowwise().mean();
  const Columns points = view_as_columns(vectors).colwise() - mean_vector;
  KMeansResult best;
  for (int run = 0; run < run_count; ++run) {
    KMeansResult clustering =
        run_lloyd_iterations(points, initialize_centroids(points, cluster_count, random));
    if (clustering.inertia < best.inertia) best = std::move(clustering);
  }
  return best.assignments;
}

}  // namespace forevec
