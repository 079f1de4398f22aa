#pragma once

#include <fmt/ranges.h>

#include <array>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>

#include "base/fail.h"
#include "recipe/recipe.h"

namespace forevec {

// Each enumerator with its name in options and files.
constexpr auto get_enum_entries(Site) {
  using enum Site;
  return std::array{std::pair(value, "value"), std::pair(attention, "attention"),
                    std::pair(aligned, "aligned"), std::pair(hidden, "hidden"),
                    std::pair(distribution, "distribution")};
}
constexpr auto get_enum_entries(Positions) {
  using enum Positions;
  return std::array{std::pair(all, "all"),
                    std::pair(last, "last"),
                    std::pair(text, "text"),
                    std::pair(after_prompt, "after-prompt"),
                    std::pair(first, "first"),
                    std::pair(max, "max"),
                    std::pair(anchor, "anchor"),
                    std::pair(look_ahead, "look-ahead"),
                    std::pair(anchor_and_look_ahead, "anchor-and-look-ahead"),
                    std::pair(daap, "daap")};
}
constexpr auto get_enum_entries(Fusion) {
  using enum Fusion;
  return std::array{std::pair(concatenate, "join"), std::pair(sum, "sum")};
}
constexpr auto get_enum_entries(Overflow) {
  using enum Overflow;
  return std::array{std::pair(split, "split"), std::pair(truncate, "cut"),
                    std::pair(truncate_left, "cut-left"), std::pair(truncate_tokens, "cut-tokens"),
                    std::pair(error, "error")};
}
constexpr auto get_enum_entries(DenseActivation) {
  using enum DenseActivation;
  return std::array{std::pair(identity, "identity"), std::pair(tanh, "tanh")};
}
constexpr auto get_enum_entries(DimensionReduction) {
  using enum DimensionReduction;
  return std::array{std::pair(truncate, "cut"), std::pair(project, "project")};
}
constexpr auto get_enum_entries(Precision) {
  using enum Precision;
  return std::array{std::pair(int8, "int8"), std::pair(bf16, "bf16"), std::pair(f32, "f32")};
}

std::string format_list(const auto& choices) { return fmt::to_string(fmt::join(choices, ", ")); }

template <class Enum>
constexpr auto get_enum_names(Enum) {
  return std::apply([](const auto&... entries) { return std::array{entries.second...}; },
                    get_enum_entries(Enum{}));
}

template <class Enum>
const char* get_enum_name(Enum value) {
  for (const auto& [enumerator, name] : get_enum_entries(value)) {
    if (enumerator == value) return name;
  }
  fail<Error>("the enumerator {} has no name", static_cast<int>(value));
}

// `setting_name` appears in the error message.
template <class Enum>
Enum parse_enum(std::string_view setting_name, std::string_view name) {
  for (const auto& [enumerator, valid_name] : get_enum_entries(Enum{})) {
    if (name == valid_name) return enumerator;
  }
  fail("unknown {} {:?}: choose one of {}", setting_name, name,
       format_list(get_enum_names(Enum{})));
}

}  // namespace forevec
