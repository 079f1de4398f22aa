#pragma once

#include <array>
#include <optional>
#include <span>
#include <string>
#include <utility>

#include "forevec/breakdown.h"

namespace forevec {

// See recipe/enum_names.h.
constexpr auto get_enum_entries(Period) {
  using enum Period;
  return std::array{std::pair(day, "day"), std::pair(week, "week"), std::pair(month, "month"),
                    std::pair(quarter, "quarter"), std::pair(year, "year")};
}

// As `categorize_dates`, from Unix times in seconds. NaN is no value.
CategoricalColumn categorize_times(std::string name, std::span<const double> times,
                                   std::optional<Period> period);

}  // namespace forevec
