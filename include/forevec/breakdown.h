#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "forevec/cluster.h"

namespace forevec {

/// A week starts on Monday.
enum class Period { day, week, month, quarter, year };

/// A dictionary-encoded column.
struct CategoricalColumn {
  std::string name;
  std::optional<Period> period;  ///< Set if `values` are consecutive periods.
  /// The most frequent first, or the earliest period. "" stands for no value, and is last.
  std::vector<std::string> values;
  std::vector<std::vector<int>> value_indices;  ///< For each row, one or more indices in `values`.
};

/// `rows` holds each row's values, of which there may be several. Spaces around them are ignored.
CategoricalColumn categorize_values(std::string name,
                                    std::span<const std::vector<std::string>> rows);

/// Parses `dates` as `--time` does. `date_order` is "dmy", "mdy", or empty to infer it. Without
/// `period`, the shortest is used that gives at most 26 periods.
CategoricalColumn categorize_dates(std::string name, std::span<const std::string> dates,
                                   std::optional<Period> period = std::nullopt,
                                   std::string_view date_order = "");

/// The number of texts of one cluster that have one value.
struct BreakdownCount {
  int value_index = 0;
  int cluster = 0;
  int count = 0;
  double share = 0;  ///< Of the clustered texts with this value. NaN for a period without any.
};

/// Sorted by value and then by cluster. Counts of zero are included only for periods.
std::vector<BreakdownCount> compute_breakdown(const Grouping& grouping,
                                              const CategoricalColumn& column);

}  // namespace forevec
