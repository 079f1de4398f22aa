#pragma once

#include "base/matrix.h"

namespace forevec {

// Returns 2-D coordinates for at least three `points`, with neighbors at most about 1 apart. The
// time is quadratic in the number of points.
Matrix compute_umap(const Matrix& points, int seed);

}  // namespace forevec
