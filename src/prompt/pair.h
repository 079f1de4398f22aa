#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "tokenizer/tokenizer.h"

namespace forevec {

struct EncodedPair {
  std::vector<Token> tokens;
  std::vector<std::uint8_t> token_types;
  bool is_truncated = false;
};

// Encodes `first` and `second` in the tokenizer's pair template, truncated to `max_tokens` by
// Transformers' "longest_first" strategy.
EncodedPair encode_pair(const Tokenizer& tokenizer, std::string_view first, std::string_view second,
                        int max_tokens);

}  // namespace forevec
