#pragma once

#include <string>
#include <string_view>

namespace forevec {

// Without the opening quote, every numeric answer would start with the same token, a space.
constexpr std::string_view zero_shot_answer_template = "Text: \"{text}\"\nQ: {instruction}\nA: \"";

// Returns the instructed form of the template `answer`, with as many few-shot examples as are
// guaranteed to fit in `context_length` / 2 tokens.
std::string make_answer_template(int context_length);

}  // namespace forevec
