#include "cluster/layout.h"

#include <algorithm>
#include <cmath>

#include "ffi/umap.h"
#include "math/vectors.h"

namespace forevec {
namespace {

// Down-weights neighbors that are far from the nearest one in the projection. An unweighted mean
// would put a point with neighbors in two clusters into the gap between them.
void interpolate_position(std::span<const Neighbor> neighbors, const Matrix& sample_positions,
                          std::span<float> position) {
  const auto anchor = sample_positions.row(neighbors[0].index);
  float total_weight = 0;
  for (const auto& [index, squared_distance] : neighbors) {
    const auto neighbor_position = sample_positions.row(index);
    const float anchor_distance =
        std::hypot(neighbor_position[0] - anchor[0], neighbor_position[1] - anchor[1]);
    const float weight = 1 / ((squared_distance + 1e-6F) * (1 + anchor_distance * anchor_distance));
    position[0] += weight * neighbor_position[0];
    position[1] += weight * neighbor_position[1];
    total_weight += weight;
  }
  for (float& coordinate : position) coordinate /= total_weight;
}

void fit_unit_square(Matrix& projection) {
  for (int axis = 0; axis < 2; ++axis) {
    float min_value = projection.values[axis];
    float max_value = min_value;
    for (int point = 0; point < projection.row_count; ++point) {
      min_value = std::min(min_value, projection.row(point)[axis]);
      max_value = std::max(max_value, projection.row(point)[axis]);
    }
    for (int point = 0; point < projection.row_count; ++point) {
      float& value = projection.row(point)[axis];
      value = max_value > min_value ? (value - min_value) / (max_value - min_value) : 0.5F;
    }
  }
}

}  // namespace

Matrix project_to_2d(const Matrix& points, int seed, const CancellationCheck& check_cancelled,
                     int sample_size) {
  constexpr std::size_t neighbor_count = 5;
  Matrix projection = Matrix::zeros(points.row_count, 2);
  if (points.row_count < 3) {
    projection.row(points.row_count - 1)[0] = 1;
  } else if (points.row_count <= sample_size) {
    projection = compute_umap(points, seed);
  } else {
    Random random(seed);
    const Matrix sample =
        gather_rows(points, sample_indices(points.row_count, sample_size, random));
    const Matrix sample_positions = compute_umap(sample, seed);
    const std::vector<Neighbor> neighbors =
        find_nearest_neighbors(points, sample, neighbor_count, check_cancelled);
    for (int point = 0; point < points.row_count; ++point) {
      interpolate_position(std::span(neighbors).subspan(point * neighbor_count, neighbor_count),
                           sample_positions, projection.row(point));
    }
  }
  fit_unit_square(projection);
  return projection;
}

}  // namespace forevec
