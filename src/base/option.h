#pragma once

#include <algorithm>
#include <cstddef>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

namespace forevec {

// The target of an option whose value is one of `names`.
struct Choice {
  std::vector<std::string_view> names;
  std::function<void(std::string_view name)> assign;
};

template <class T>
Choice make_choice(T& target, const std::vector<std::pair<std::string_view, T>>& values) {
  Choice choice{.assign = [&target, values](std::string_view name) {
    target = std::ranges::find(values, name, &std::pair<std::string_view, T>::first)->second;
  }};
  for (const auto& [name, value] : values) choice.names.push_back(name);
  return choice;
}

// The variable that receives an option's value. An option may be repeated only if it is a vector.
// Parsers skip an option without a target.
using OptionTarget =
    std::variant<std::monostate, Choice, bool*, int*, std::size_t*, float*, double*, std::string*,
                 std::filesystem::path*, std::vector<std::string>*, std::optional<bool>*,
                 std::optional<int>*, std::optional<double>*, std::optional<std::string>*>;

struct OptionTraits {
  std::optional<double> min;  // Default: 1 for an integer. A real number has both bounds or none.
  std::optional<double> max;
  bool may_be_empty = true;
  std::string_view keyword;       // In Python. Default: the long name, with "_" for "-".
  bool accepts_any_type = false;  // Python formats a number, Boolean or list as the option's text.
};

inline constexpr OptionTraits non_empty{.may_be_empty = false};
inline constexpr OptionTraits any_python_type{.accepts_any_type = true};
constexpr OptionTraits make_range(double min, std::optional<double> max = {}) { return {min, max}; }
constexpr OptionTraits make_keyword(std::string_view keyword) { return {.keyword = keyword}; }

// The declaration of a command-line option and of its Python keyword.
struct Option {
  std::string names;             // E.g. "-m,--model"; no dashes for a positional argument.
  std::string_view placeholder;  // E.g. "MODEL"; empty for a flag.
  std::string help;
  OptionTarget target;
  OptionTraits traits;

  [[nodiscard]] std::string get_long_name() const { return names.substr(names.find(',') + 1); }
};

// Validates `text` and assigns it to `option.target`, or throws an InputError that starts with
// `name`. A flag is set whatever `text` is.
void parse_option_value(const Option& option, std::string_view name, const std::string& text);

}  // namespace forevec
