#include "ffi/umap.h"

#include <forevec-bridge/src/umap.rs.h>

#include <algorithm>

#include "ffi/call.h"

namespace forevec {

Matrix compute_umap(const Matrix& points, int seed) {
  const ffi::UmapSettings settings{
      .neighbor_count = static_cast<std::size_t>(std::clamp(points.row_count / 5, 2, 15)),
      .min_distance = 0.3F,  // Larger than usual, so that points can be hovered separately.
      .epoch_count = points.row_count > 1000 ? 250U : 500U,
      .seed = static_cast<std::uint64_t>(seed)};
  const auto coordinates = call_rust<Error>("cannot compute the UMAP projection", [&] {
    return ffi::compute_umap({points.values.data(), points.values.size()}, points.column_count,
                             settings);
  });
  return {points.row_count, 2, {coordinates.begin(), coordinates.end()}};
}

}  // namespace forevec
