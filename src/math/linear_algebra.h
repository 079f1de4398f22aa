#pragma once

#include <functional>
#include <span>
#include <vector>

#include "base/matrix.h"
#include "math/random.h"

// The linear algebra of clustering.
namespace forevec {

// Called periodically during long computations. Throws to cancel them.
using CancellationCheck = std::function<void()>;

// Samples at most `max_count` indices from [0, `count`), in ascending order.
std::vector<int> sample_indices(int count, int max_count, Random& random);

// Centers `vectors`, projects them onto the top `dimensions` principal components of a sample, and
// normalizes them.
Matrix center_and_reduce(const Matrix& vectors, int dimensions, Random& random);

// Scales `vector` to unit length, unless it is zero.
void normalize(std::span<float> vector);

// The dot product of each of `points` (rows) with each of `centroids` (columns).
Matrix compute_similarities(const Matrix& points, const Matrix& centroids,
                            const CancellationCheck& check_cancelled);

struct KernelAlignment {
  float alignment = 0;  // At most 1. It is 0 if either side has no variance.
  float first_norm = 0;
  float second_norm = 0;
};

// Compares two sets of vectors for the same points: the centered kernel alignment (CKA) without the
// Gram matrices' diagonals, and the Frobenius norm of each centered set.
KernelAlignment compute_kernel_alignment(const Matrix& first, const Matrix& second);

// The Euclidean distance between each two points.
Matrix compute_pairwise_distances(const Matrix& points);

// Returns the mean of each cluster's points, or zeros for an empty cluster.
Matrix compute_centroids(const Matrix& points, std::span<const int> clusters, int cluster_count);

struct Neighbor {
  int index = 0;
  float squared_distance = 0;
};

// Returns, for each of `points`, its `neighbor_count` nearest `candidates` by ascending distance,
// as a flat list.
std::vector<Neighbor> find_nearest_neighbors(const Matrix& points, const Matrix& candidates,
                                             int neighbor_count,
                                             const CancellationCheck& check_cancelled);

}  // namespace forevec
