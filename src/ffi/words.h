#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace forevec {

// Splits valid UTF-8 into lowercase words by Unicode's rules. Each Chinese character is a separate
// word.
std::vector<std::string> split_lowercase_words(std::string_view text);

// Applies case folding and NFKC to valid UTF-8 `text`, and removes invisible characters and the
// diacritics of Latin, Greek, Cyrillic, Arabic and Hebrew letters.
std::string fold_letter_forms(std::string_view text);

}  // namespace forevec
