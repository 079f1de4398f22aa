#pragma once

#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "cluster/cluster_input.h"

namespace forevec {

// The files that `cluster` writes.
struct ClusterOutputs {
  std::vector<std::string> paths;  // Each is a report, or a table of the rows with their clusters.
  std::optional<std::string> breakdown_path;

  // A report needs `Grouping::map`.
  [[nodiscard]] bool has_report() const;
  [[nodiscard]] bool has_row_table() const;
};

// Throws unless every path has a known extension, can be written and suits `columns`.
void check_cluster_outputs(const ClusterOutputs& outputs, const ColumnOptions& columns);

// Throws if the rows exceed a limit of an output's format.
void check_output_limits(const ClusterOutputs& outputs, const ClusterInput& input);

void write_cluster_outputs(const ClusterOutputs& outputs, const ClusterInput& input,
                           std::span<const Grouping> groupings);

// A JSON list with one object for each row and instruction.
std::string format_rows_as_json(const ClusterInput& input, std::span<const Grouping> groupings);

}  // namespace forevec
