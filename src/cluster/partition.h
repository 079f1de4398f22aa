#pragma once

#include <optional>
#include <span>
#include <vector>

#include "math/linear_algebra.h"

namespace forevec {

// Returns the mean silhouette coefficient from pairwise `distances`. Requires at least two
// clusters.
double compute_silhouette(const Matrix& distances, std::span<const int> clusters);

// Returns the point indices of at most `cluster_count` non-empty clusters. Without that count, it
// chooses one. Deterministic, and quadratic in the number of points.
std::vector<std::vector<int>> cluster_points(const Matrix& points, std::optional<int> cluster_count,
                                             const CancellationCheck& check_cancelled);

}  // namespace forevec
