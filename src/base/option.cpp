#include "base/option.h"

#include <fmt/ranges.h>

#include <charconv>
#include <concepts>

#include "base/fail.h"

namespace forevec {
namespace {

// Visits an OptionTarget.
struct OptionValueParser {
  const OptionTraits& traits;
  std::string_view name;
  const std::string& text;

  void operator()(std::monostate) const {}
  void operator()(bool* target) const { *target = true; }
  void operator()(std::string* target) const { *target = text; }
  void operator()(std::filesystem::path* target) const { *target = text; }
  void operator()(std::vector<std::string>* target) const { target->push_back(text); }

  template <class T>
  void operator()(std::optional<T>* target) const {
    (*this)(&target->emplace());
  }

  void operator()(const Choice& choice) const {
    if (!std::ranges::contains(choice.names, text)) {
      reject_value(fmt::format("one of: {}", fmt::join(choice.names, ", ")));
    }
    choice.assign(text);
  }

  void operator()(std::integral auto* target) const {
    const double min = traits.min.value_or(1);
    int value = 0;
    if (!parse_number(value) || value < min || (traits.max && value > *traits.max)) {
      reject_value(fmt::format("an integer from {} {}", min,
                               traits.max ? fmt::format("to {}", *traits.max) : "up"));
    }
    *target = value;
  }

  void operator()(std::floating_point auto* target) const {
    double value = 0;
    const bool is_number = parse_number(value);
    if (traits.min) {
      const bool is_in_range = is_number && value >= *traits.min && value <= *traits.max;
      if (!is_in_range) {
        reject_value(fmt::format("a number from {} to {}", *traits.min, *traits.max));
      }
    } else if (!is_number) {
      reject_value(text.contains(',') ? "a decimal number with a point, such as 0.8"
                                      : "a number, such as 0.8");
    }
    *target = value;
  }

  bool parse_number(auto& value) const {
    const char* end = text.data() + text.size();
    return std::from_chars(text.data(), end, value) == std::from_chars_result{end, std::errc()};
  }

  [[noreturn]] void reject_value(std::string_view expected) const {
    fail("{} is {:?}, but must be {}", name, text, expected);
  }
};

}  // namespace

void parse_option_value(const Option& option, std::string_view name, const std::string& text) {
  if (text.empty() && !option.traits.may_be_empty) fail("{} is empty", name);
  std::visit(OptionValueParser{option.traits, name, text}, option.target);
}

}  // namespace forevec
