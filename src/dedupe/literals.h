#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "tokenizer/tokenizer.h"

namespace forevec {

// The parts of a text that its vector represents poorly, and that are therefore compared exactly.
struct Literals {
  std::vector<std::string> numbers;  // Such as "7" and "1,000.50", in text order.
  std::string unknown_words;         // The words that contain the tokenizer's unknown token.
};

// `normalized_text` is a result of `normalize_label`.
Literals extract_literals(std::string_view normalized_text, const Tokenizer& tokenizer);

// Whether the unknown words differ, or removing `duplicate` would lose a number: its numbers
// must be a subsequence of those of `original`.
bool have_conflict(const Literals& original, const Literals& duplicate);

}  // namespace forevec
