#pragma once

#include <span>
#include <vector>

#include "base/matrix.h"

namespace forevec {

// Fits L2-regularized logistic regression (scikit-learn's C = 1) and predicts a label for each row
// of `test`. `labels` must be consecutive integers from 0.
std::vector<int> classify(const Matrix& train, std::span<const int> labels, const Matrix& test);

}  // namespace forevec
