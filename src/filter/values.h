#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace forevec {

enum class ValueType : std::uint8_t { number, date };

// The order of day and month in dates such as 03/04/2026.
enum class DateOrder : std::uint8_t { inferred, day_first, month_first };

// Accepts "dmy", "mdy", and "" for `inferred`.
DateOrder parse_date_order(std::string_view name);

// Returns NaN unless `text` is a finite number. It may have digit groups, a currency sign or a
// percent sign. `decimal_separator` is '.' or ','.
double parse_number(std::string_view text, char decimal_separator = '.');

// Converts all `values` of one column to numbers, or to Unix times in seconds. The decimal
// separator and the date order are inferred from all of them together, so distinct values suffice.
// A value without a digit ("", "n/a") is missing and gives NaN. Throws if any other value is not
// of this type, if the column is ambiguous, or if it has only text. `column` is for messages.
std::vector<double> parse_column(std::string_view column, std::span<const std::string> values,
                                 ValueType type, DateOrder date_order = DateOrder::inferred);

// Removes leading and trailing spaces, as SQLite's trim() does.
std::string_view trim_spaces(std::string_view text);

}  // namespace forevec
