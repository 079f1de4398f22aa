#pragma once

#include <string>
#include <vector>

#include "base/matrix.h"

namespace forevec {

// Built-in texts that measure a model's scale of cosines.
std::vector<std::string> get_calibration_texts();

// The default threshold, from the unit vectors of the calibration texts and of the distinct inputs.
float calibrate_threshold(const Matrix& calibration_vectors, const Matrix& input_vectors);

}  // namespace forevec
