#pragma once

#include <string_view>

namespace forevec {

// Unix times in seconds. Each is NaN if the text is not a date in that order of day and month.
// They are equal for a format that has only one order, such as 2026-03-04 or 4 March 2026.
struct ParsedDate {
  double day_first = 0;
  double month_first = 0;
  double duration = 0;  // In seconds: the length of the month, day, minute or second in the text.
};

// A time with a UTC offset is converted to UTC. A time without one is interpreted as UTC.
ParsedDate parse_date(std::string_view text);

}  // namespace forevec
