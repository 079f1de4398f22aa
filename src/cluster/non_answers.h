#pragma once

#include <string_view>

namespace forevec {

// Whether the text only declines to answer: "n/a", "-", "nothing really", "keine Angabe". A bare
// "no" is one unless `no_is_answer`.
bool is_non_answer(std::string_view text, bool no_is_answer);

// Whether the text is only "yes", which shows that a bare "no" in the same column is an answer.
bool is_bare_yes(std::string_view text);

}  // namespace forevec
