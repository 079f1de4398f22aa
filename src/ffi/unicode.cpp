#include "ffi/unicode.h"

#include <forevec-bridge/src/unicode.rs.h>

#include <ranges>

#include "ffi/call.h"

namespace forevec {

std::string normalize_label(std::string_view label) {
  return std::string(call_rust("cannot normalize a label",
                               [&] { return ffi::normalize_label(to_rust_bytes(label)); }));
}

std::string escape_controls(std::string_view text) {
  return std::string(call_rust<Error>("cannot escape control characters",
                                      [&] { return ffi::escape_controls(to_rust_bytes(text)); }));
}

std::string escape_controls_in_lines(std::string_view text) {
  std::string escaped;
  std::string_view separator;
  for (const auto line : std::views::split(text, '\n')) {
    escaped.append(separator).append(escape_controls(std::string_view(line)));
    separator = "\n";
  }
  return escaped;
}

}  // namespace forevec
