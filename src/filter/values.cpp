#include "filter/values.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <limits>
#include <ranges>

#include "base/fail.h"
#include "ffi/dates.h"

namespace forevec {
namespace {

constexpr double missing = std::numeric_limits<double>::quiet_NaN();
constexpr std::string_view digits = "0123456789";

bool has_digit(std::string_view text) {
  return text.find_first_of(digits) != std::string_view::npos;
}

void replace_all(std::string& text, std::string_view pattern, std::string_view replacement) {
  if (!text.contains(pattern)) return;
  text = text | std::views::split(pattern) | std::views::join_with(replacement) |
         std::ranges::to<std::string>();
}

// Removes the separators of digit groups. Returns false unless each precedes exactly three digits.
bool remove_group_separators(std::string& text, char decimal_separator) {
  const std::string_view separators = decimal_separator == '.' ? ", '" : ". '";
  const std::size_t integer_end = text.find(decimal_separator);
  for (std::size_t index = 0; index < text.size(); ++index) {
    if (!separators.contains(text[index])) continue;
    const std::size_t group_end = std::min(text.find_first_not_of(digits, index + 1), text.size());
    if (index > integer_end || group_end - index != 4 || text.find_first_of("123456789") > index) {
      return false;
    }
  }
  std::erase_if(text, [&](char character) { return separators.contains(character); });
  return true;
}

// A column's values under one convention.
struct Interpretation {
  std::vector<double> numbers;
  const std::string* first_invalid = nullptr;

  void append(const std::string& value, double number) {
    numbers.push_back(number);
    if (first_invalid == nullptr && std::isnan(number) && has_digit(value)) first_invalid = &value;
  }
};

// The first value that is valid in both interpretations and differs between them, or null.
const std::string* find_ambiguous_value(std::span<const std::string> values,
                                        const Interpretation& first, const Interpretation& second) {
  for (const auto [value, left, right] : std::views::zip(values, first.numbers, second.numbers)) {
    if (std::islessgreater(left, right)) return &value;
  }
  return nullptr;
}

[[noreturn]] void throw_invalid_value(std::string_view column, std::string_view value,
                                      std::string_view expected) {
  fail(
      "the column {0:?} has the value {1:.80?}, which is not {2}; correct it, or exclude its rows "
      "with the filter {3:.160?}",
      column, value, expected, fmt::format("{}!={}", column, trim_spaces(value)));
}

std::vector<double> parse_numbers(std::string_view column, std::span<const std::string> values) {
  Interpretation point;
  for (const std::string& value : values) point.append(value, parse_number(value, '.'));
  const auto has_comma = [](const std::string& value) {
    return value.contains(',') && has_digit(value);
  };
  if (point.first_invalid == nullptr && std::ranges::none_of(values, has_comma)) {
    return std::move(point.numbers);
  }

  Interpretation comma;
  for (const std::string& value : values) comma.append(value, parse_number(value, ','));
  if (point.first_invalid != nullptr && comma.first_invalid != nullptr) {
    const std::string& value = *std::max(point.first_invalid, comma.first_invalid);
    const ParsedDate date = parse_date(value);
    if (std::isnan(date.day_first) && std::isnan(date.month_first)) {
      throw_invalid_value(column, value, "a number in the format of the rows before it");
    }
    fail("the column {:?} has dates such as {:.80?}; compare it with a date such as 2026-03-01",
         column, value);
  }
  if (point.first_invalid != nullptr) return std::move(comma.numbers);
  if (comma.first_invalid != nullptr) return std::move(point.numbers);
  fail(
      "the column {:?} is ambiguous: the comma in {:.80?} may separate decimals or thousands; "
      "write its numbers as 1234.5",
      column, *std::ranges::find_if(values, has_comma));
}

std::vector<double> parse_dates(std::string_view column, std::span<const std::string> values,
                                DateOrder order) {
  Interpretation day_first;
  Interpretation month_first;
  for (const std::string& value : values) {
    const ParsedDate date = has_digit(value) ? parse_date(value) : ParsedDate{missing, missing};
    day_first.append(value, date.day_first);
    month_first.append(value, date.month_first);
    if (has_digit(value) && std::isnan(date.day_first) && std::isnan(date.month_first)) {
      throw_invalid_value(column, value, "a date such as 2026-03-01 or 1 March 2026 14:30");
    }
  }

  if (order == DateOrder::inferred) {
    if (day_first.first_invalid != nullptr && month_first.first_invalid != nullptr) {
      fail(
          "the column {:?} mixes date orders: {:.80?} has the day first and {:.80?} the month; "
          "write its dates as 2026-03-01",
          column, *month_first.first_invalid, *day_first.first_invalid);
    }
    const std::string* ambiguous = find_ambiguous_value(values, day_first, month_first);
    if (ambiguous != nullptr && day_first.first_invalid == month_first.first_invalid) {
      fail(
          "the column {:?} is ambiguous: {:.80?} may have the day or the month first, and no "
          "date in it has a day above 12; pass --date-order dmy or --date-order mdy "
          "(date_order in Python and HTTP), or write its dates as 2026-03-01",
          column, *ambiguous);
    }
    order = day_first.first_invalid == nullptr ? DateOrder::day_first : DateOrder::month_first;
  }
  const bool is_day_first = order == DateOrder::day_first;
  Interpretation& selected = is_day_first ? day_first : month_first;
  if (selected.first_invalid != nullptr) {
    throw_invalid_value(column, *selected.first_invalid,
                        is_day_first ? "a date in the order dmy" : "a date in the order mdy");
  }
  return std::move(selected.numbers);
}

}  // namespace

DateOrder parse_date_order(std::string_view name) {
  if (name.empty()) return DateOrder::inferred;
  if (name == "dmy") return DateOrder::day_first;
  if (name == "mdy") return DateOrder::month_first;
  fail("the date order must be dmy or mdy, not {:.40?}", name);
}

double parse_number(std::string_view text, char decimal_separator) {
  std::string normalized_text(trim_spaces(text));
  if (normalized_text.find_first_not_of("0123456789-") != std::string::npos) {
    for (const char* unit : {"$", "€", "£", "¥", "%"}) replace_all(normalized_text, unit, "");
    for (const char* space : {"\u00a0", "\u202f"}) replace_all(normalized_text, space, " ");
    replace_all(normalized_text, "\u2212", "-");
    normalized_text = std::string(trim_spaces(normalized_text));
    if (normalized_text.starts_with('+')) normalized_text.erase(0, 1);
    if (!remove_group_separators(normalized_text, decimal_separator)) return missing;
    std::ranges::replace(normalized_text, decimal_separator, '.');
  }
  double number = 0;
  const char* end = normalized_text.data() + normalized_text.size();
  const auto result = std::from_chars(normalized_text.data(), end, number);
  return result.ec == std::errc{} && result.ptr == end && std::isfinite(number) ? number : missing;
}

std::vector<double> parse_column(std::string_view column, std::span<const std::string> values,
                                 ValueType type, DateOrder date_order) {
  const auto non_empty_value = std::ranges::find_if(
      values, [](const std::string& value) { return !trim_spaces(value).empty(); });
  if (non_empty_value != values.end() && std::ranges::none_of(values, has_digit)) {
    fail("the column {:?} has no {}, only text such as {:.80?}", column,
         type == ValueType::date ? "dates" : "numbers", *non_empty_value);
  }
  return type == ValueType::date ? parse_dates(column, values, date_order)
                                 : parse_numbers(column, values);
}

std::string_view trim_spaces(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(' '), text.size()));
  return text.substr(0, text.find_last_not_of(' ') + 1);
}

}  // namespace forevec
