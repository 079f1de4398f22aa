#include "serve/json_text.h"

#include <fmt/format.h>

#include <charconv>

namespace forevec::serve {
namespace {

constexpr std::size_t escape_length = 6;

// The code unit of the \uXXXX escape at `offset`, or 0 if there is none.
unsigned parse_code_unit(std::string_view json, std::size_t offset) {
  const std::string_view escape = json.substr(offset, escape_length);
  if (escape.size() < escape_length || !escape.starts_with("\\u")) return 0;
  unsigned code_unit = 0;
  std::from_chars(escape.data() + 2, escape.data() + escape_length, code_unit, 16);
  return code_unit;
}

bool is_high_surrogate(unsigned code_unit) { return (code_unit & 0xFC00) == 0xD800; }
bool is_low_surrogate(unsigned code_unit) { return (code_unit & 0xFC00) == 0xDC00; }

}  // namespace

void replace_lone_surrogates(std::string& json) {
  for (std::size_t offset = 0; (offset = json.find('\\', offset)) != std::string::npos;
       offset += 2) {
    const unsigned code_unit = parse_code_unit(json, offset);
    if (is_high_surrogate(code_unit) &&
        is_low_surrogate(parse_code_unit(json, offset + escape_length))) {
      offset += escape_length;
    } else if (is_high_surrogate(code_unit) || is_low_surrogate(code_unit)) {
      json.replace(offset, escape_length, "\\uFFFD");
    }
  }
}

std::string format_json_floats(std::span<const float> numbers) {
  return format_json_list(numbers, [](float number) { return fmt::to_string(number); });
}

}  // namespace forevec::serve
