#pragma once

#include <cstdint>
#include <limits>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "filter/values.h"

// The filter expressions of `--where`, as docs/filters.md describes them.
namespace forevec {

enum class ComparisonOperator : std::uint8_t {
  equal,
  not_equal,
  less,
  less_equal,
  greater,
  greater_equal
};

struct Condition {
  std::string column;
  ComparisonOperator comparison = ComparisonOperator::equal;
  std::string value;
};

// Parses COLUMN=VALUE, or the same with !=, <, <=, > or >=. Trims spaces around both sides.
Condition parse_condition(std::string_view expression);

// A closed interval of the results of `parse_column`.
struct ValueRange {
  ValueType type = ValueType::number;
  double minimum = -std::numeric_limits<double>::infinity();
  double maximum = std::numeric_limits<double>::infinity();

  // False for NaN, which is a missing value.
  [[nodiscard]] bool contains(double value) const { return value >= minimum && value <= maximum; }
};

// All conditions on one column. A row may have several values in a column, or none. It matches if
// one value is included (unless nothing is), none is excluded, and one is in `range` (if set).
// Values are compared as text after `trim_spaces`, and excluded values are never parsed.
struct ColumnFilter {
  std::string column;
  std::vector<std::string> included_values;
  std::vector<std::string> excluded_values;
  std::optional<ValueRange> range;
};

// Groups `conditions` by their exact column name, so resolve the names first. A row must match
// every filter. Throws if a bound is neither a number nor an unambiguous date.
std::vector<ColumnFilter> combine_conditions(std::span<const Condition> conditions,
                                             DateOrder date_order = DateOrder::inferred);

// Whether each row matches. `rows` holds each row's values in the filter's column. Throws as
// `parse_column` does.
std::vector<bool> match_rows(const ColumnFilter& filter,
                             std::span<const std::vector<std::string>> rows,
                             DateOrder date_order = DateOrder::inferred);

}  // namespace forevec
