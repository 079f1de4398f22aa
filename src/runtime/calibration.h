#pragma once

#include <vector>

#include "model/model_config.h"
#include "tokenizer/tokenizer.h"

namespace forevec {

// Returns the tokens of the fixed text used to calibrate int8 activation ranges, truncated to the
// model's context length.
std::vector<Token> get_calibration_tokens(const Tokenizer& tokenizer, const ModelConfig& config);

}  // namespace forevec
