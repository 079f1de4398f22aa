#include "serve/field_names.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <string>
#include <utility>
#include <vector>

namespace forevec::serve {
namespace {

constexpr auto common_fields =
    std::to_array<std::string_view>({"model", "instruction", "method", "layers", "dimensions",
                                     "truncate", "truncation_direction", "prompt_name"});
constexpr auto command_line_options =
    std::to_array<std::string_view>({"template", "site", "positions", "overflow"});

// Maps "promptName" and "prompt-name" to the same string as "prompt_name".
std::string normalize_name(std::string_view name) {
  std::string normalized_name;
  for (const unsigned char byte : name) {
    if (std::isalnum(byte) != 0) normalized_name += static_cast<char>(std::tolower(byte));
  }
  return normalized_name;
}

// An edit is one insertion, deletion, substitution or transposition.
bool is_within_edit_distance(std::string_view first, std::string_view second, int max_edit_count) {
  const auto prefix_length = std::ranges::mismatch(first, second).in1 - first.begin();
  first.remove_prefix(prefix_length);
  second.remove_prefix(prefix_length);
  if (first.empty() || second.empty()) {
    return std::cmp_less_equal(first.size() + second.size(), max_edit_count);
  }
  if (max_edit_count == 0) return false;
  const auto matches_after = [&](std::size_t first_offset, std::size_t second_offset) {
    return is_within_edit_distance(first.substr(first_offset), second.substr(second_offset),
                                   max_edit_count - 1);
  };
  const bool is_transposed =
      first.size() > 1 && second.size() > 1 && first[0] == second[1] && first[1] == second[0];
  return matches_after(1, 0) || matches_after(0, 1) || matches_after(1, 1) ||
         (is_transposed && matches_after(2, 2));
}

// Both names are normalized.
bool is_probable_misspelling(std::string_view name, std::string_view field) {
  const bool is_abbreviation = name.size() >= 3 && field.starts_with(name);
  return is_abbreviation || is_within_edit_distance(name, field, field.size() < 8 ? 1 : 2);
}

}  // namespace

void check_field_names(const Json& object, std::initializer_list<std::string_view> route_fields) {
  std::vector<std::string_view> fields(route_fields);
  fields.append_range(common_fields);
  for (const auto& [name, value] : object.members()) {
    if (value.is_null() || std::ranges::contains(fields, name)) continue;
    if (std::ranges::contains(command_line_options, name)) {
      value.reject(fmt::format("cannot be set by a request; start the server with --{}", name));
    }
    const std::string normalized_name = normalize_name(name);
    for (const std::string_view field : fields) {
      if (!object.contains(field) &&
          is_probable_misspelling(normalized_name, normalize_name(field))) {
        value.reject(fmt::format("is not a field of this route; did you mean \"{}\"?", field));
      }
    }
  }
}

}  // namespace forevec::serve
