#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include "cluster/breakdown.h"
#include "io/input_table.h"

namespace forevec {

// The options of `cluster` that name columns.
struct ColumnOptions {
  std::vector<std::string> where;  // Filter expressions.
  std::vector<std::string> by;
  std::optional<std::string> time;
  std::optional<Period> period;
  std::string date_order;  // See `parse_date_order`.
  std::vector<std::string> shown;

  [[nodiscard]] bool uses_columns() const {
    return !where.empty() || !by.empty() || time || !shown.empty();
  }
};

// The rows to cluster, and the columns that the outputs need.
struct ClusterInput {
  std::string title;
  std::vector<std::string> filter_expressions;
  InputTable table;                                  // The rows that match them.
  std::vector<std::size_t> row_indices;              // Their indices in the unfiltered table.
  std::vector<CategoricalColumn> breakdown_columns;  // Those of `by`, then the periods of `time`.
  std::vector<CategoricalColumn> shown_columns;  // Those of `shown` and `time`, but not of `by`.
};

// Throws if a column is missing or cannot be parsed, or if no row matches.
ClusterInput make_cluster_input(std::string title, InputTable table, const ColumnOptions& options);

}  // namespace forevec
