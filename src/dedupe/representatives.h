#pragma once

#include <functional>
#include <vector>

#include "base/matrix.h"
#include "forevec/types.h"

namespace forevec {

using PairFilter = std::function<bool(int earlier_row, int later_row)>;

// Leader clustering of unit vectors in O(n log^2 n) time. Returns each row's representative: the
// row itself, or an earlier representative whose dot product with it is at least `threshold` and
// which `is_allowed` accepts. Above 4,096 rows it may miss a representative, but never assigns a
// wrong one.
std::vector<int> assign_representatives(const Matrix& vectors, float threshold,
                                        const PairFilter& is_allowed,
                                        const Progress& progress = {});

}  // namespace forevec
