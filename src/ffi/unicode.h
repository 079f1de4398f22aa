#pragma once

#include <string>
#include <string_view>

namespace forevec {

// Returns a key that is equal for UTF-8 labels that differ only in case, Unicode form (NFKC),
// invisible characters, or the amount of white space at word boundaries. Empty for a blank label.
std::string normalize_label(std::string_view label);

// Escapes `text` for single-line terminal output. C0 controls and bytes that are not UTF-8
// become `\xNN`. DEL, C1 controls, line separators and bidi controls become `\uNNNN`.
std::string escape_controls(std::string_view text);

// Like `escape_controls`, but preserves line feeds. Serialized JSON keeps its value, since it has
// no other C0 control and `\uNNNN` is a valid JSON escape.
std::string escape_controls_in_lines(std::string_view text);

}  // namespace forevec
