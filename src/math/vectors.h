#pragma once

#include <span>
#include <vector>

#include "base/matrix.h"
#include "math/random.h"

// Row gathering and k-means for evaluation.
namespace forevec {

Matrix gather_rows(const Matrix& matrix, std::span<const int> rows);

// Returns each row's cluster index from the lowest-inertia result of `run_count` k-means++ runs.
std::vector<int> run_k_means(const Matrix& vectors, int cluster_count, Random random = {},
                             int run_count = 10);

}  // namespace forevec
