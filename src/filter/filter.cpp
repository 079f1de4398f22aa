#include "filter/filter.h"

#include <algorithm>
#include <cmath>
#include <ranges>

#include "base/fail.h"
#include "ffi/dates.h"

namespace forevec {
namespace {

constexpr double infinity = std::numeric_limits<double>::infinity();

// The values that equal a bound: one number, or every instant of a month, day, minute or second.
ValueRange parse_bound(const Condition& condition, DateOrder date_order) {
  const std::string& value = condition.value;
  if (const double number = parse_number(value); !std::isnan(number)) {
    return {ValueType::number, number, number};
  }
  const auto [day_first, month_first, duration] = parse_date(value);
  double start = std::isnan(day_first) ? month_first : day_first;
  if (std::isnan(start)) {
    fail(
        "the filter on {:?} needs a number such as 1234.5 or a date such as 2026-03-01, not "
        "{:.80?}; compare text with = or !=",
        condition.column, value);
  }
  if (std::islessgreater(day_first, month_first)) {
    if (date_order == DateOrder::inferred) {
      fail(
          "in the filter on {:?}, {:?} may have the day or the month first; write the date as "
          "2026-03-01",
          condition.column, value);
    }
    start = date_order == DateOrder::day_first ? day_first : month_first;
  }
  return {ValueType::date, start, std::nextafter(start + duration, -infinity)};
}

void restrict_range(ColumnFilter& filter, const Condition& condition, DateOrder date_order) {
  const ValueRange bound = parse_bound(condition, date_order);
  ValueRange& range = filter.range ? *filter.range : filter.range.emplace(bound.type);
  if (range.type != bound.type) {
    fail("the filters on {:?} compare it with both a number and a date", condition.column);
  }
  if (condition.comparison == ComparisonOperator::less) {
    range.maximum = std::min(range.maximum, std::nextafter(bound.minimum, -infinity));
  } else if (condition.comparison == ComparisonOperator::less_equal) {
    range.maximum = std::min(range.maximum, bound.maximum);
  } else if (condition.comparison == ComparisonOperator::greater) {
    range.minimum = std::max(range.minimum, std::nextafter(bound.maximum, infinity));
  } else {
    range.minimum = std::max(range.minimum, bound.minimum);
  }
}

bool contains_value(const std::vector<std::string>& list, std::string_view value) {
  return std::ranges::contains(list, trim_spaces(value));
}

}  // namespace

Condition parse_condition(std::string_view expression) {
  // The first "=" is preferred, so that a column named "age>30" can be compared.
  std::size_t start = expression.find('=');
  if (start == std::string_view::npos) start = expression.find_first_of("<>");
  if (start == std::string_view::npos) {
    fail(
        "write a filter as COLUMN=VALUE, or with !=, <, <=, > or >=, not {:.80?}; quote it in a "
        "shell",
        expression);
  }
  if (start > 0 && std::string_view("!<>").contains(expression[start - 1]) &&
      expression[start] == '=') {
    --start;
  }

  using enum ComparisonOperator;
  constexpr std::pair<std::string_view, ComparisonOperator> operators[] = {
      {"!=", not_equal}, {"<>", not_equal}, {"<=", less_equal}, {">=", greater_equal},
      {"=", equal},      {"<", less},       {">", greater}};
  const auto [symbol, comparison] = *std::ranges::find_if(operators, [&](const auto& entry) {
    return expression.substr(start).starts_with(entry.first);
  });
  return {std::string(trim_spaces(expression.substr(0, start))), comparison,
          std::string(trim_spaces(expression.substr(start + symbol.size())))};
}

std::vector<ColumnFilter> combine_conditions(std::span<const Condition> conditions,
                                             DateOrder date_order) {
  std::vector<ColumnFilter> filters;
  for (const Condition& condition : conditions) {
    const auto found = std::ranges::find(filters, condition.column, &ColumnFilter::column);
    ColumnFilter& filter = found != filters.end() ? *found : filters.emplace_back(condition.column);
    if (condition.comparison == ComparisonOperator::equal) {
      filter.included_values.emplace_back(trim_spaces(condition.value));
    } else if (condition.comparison == ComparisonOperator::not_equal) {
      filter.excluded_values.emplace_back(trim_spaces(condition.value));
    } else {
      restrict_range(filter, condition, date_order);
    }
  }
  return filters;
}

std::vector<bool> match_rows(const ColumnFilter& filter,
                             std::span<const std::vector<std::string>> rows, DateOrder date_order) {
  const auto is_included = [&](const std::string& value) {
    return contains_value(filter.included_values, value);
  };
  const auto is_excluded = [&](const std::string& value) {
    return contains_value(filter.excluded_values, value);
  };
  std::vector<bool> matches;
  for (const std::vector<std::string>& values : rows) {
    matches.push_back(
        (filter.included_values.empty() || std::ranges::any_of(values, is_included)) &&
        std::ranges::none_of(values, is_excluded));
  }
  if (!filter.range) return matches;

  std::vector<std::string> values;
  for (const std::string& value : rows | std::views::join) {
    values.push_back(is_excluded(value) ? "" : value);
  }
  const std::vector<double> numbers =
      parse_column(filter.column, values, filter.range->type, date_order);
  const auto is_in_range = [&](double number) { return filter.range->contains(number); };
  for (std::size_t index = 0, offset = 0; index < rows.size(); offset += rows[index++].size()) {
    const std::span row_numbers = std::span(numbers).subspan(offset, rows[index].size());
    matches[index] = matches[index] && std::ranges::any_of(row_numbers, is_in_range);
  }
  return matches;
}

}  // namespace forevec
