#pragma once

#include "math/linear_algebra.h"

namespace forevec {

// Returns 2-D coordinates in [0, 1] for each point. Runs UMAP on at most `sample_size` points and
// interpolates from their nearest neighbors for a larger input.
Matrix project_to_2d(const Matrix& points, int seed, const CancellationCheck& check_cancelled,
                     int sample_size = 3000);

}  // namespace forevec
