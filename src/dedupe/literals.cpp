#include "dedupe/literals.h"

#include <algorithm>
#include <ranges>

namespace forevec {

Literals extract_literals(std::string_view normalized_text, const Tokenizer& tokenizer) {
  constexpr std::string_view digits = "0123456789";
  Literals literals;
  for (std::size_t start = 0;
       (start = normalized_text.find_first_of(digits, start)) != std::string_view::npos;) {
    std::string_view number = normalized_text.substr(start);
    number = number.substr(0, number.find_first_not_of("0123456789.,"));
    number = number.substr(0, number.find_last_of(digits) + 1);
    literals.numbers.emplace_back(number);
    start += number.size();
  }

  // `encode` produces no other special token.
  const auto has_unknown_token = [&](std::string_view text) {
    return std::ranges::any_of(tokenizer.encode(text),
                               [&](Token token) { return tokenizer.is_special(token); });
  };
  if (!has_unknown_token(normalized_text)) return literals;
  for (const auto word : std::views::split(normalized_text, ' ')) {
    if (has_unknown_token(std::string_view(word))) literals.unknown_words.append_range(word);
  }
  return literals;
}

bool have_conflict(const Literals& original, const Literals& duplicate) {
  auto remaining = std::ranges::subrange(original.numbers);
  for (const std::string& number : duplicate.numbers) {
    remaining = {std::ranges::find(remaining, number), remaining.end()};
    if (remaining.empty()) return true;
    remaining.advance(1);
  }
  return original.unknown_words != duplicate.unknown_words;
}

}  // namespace forevec
