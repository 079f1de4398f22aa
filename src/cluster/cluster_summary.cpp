#include "cluster/cluster_summary.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <ranges>
#include <vector>

#include "cluster/breakdown.h"
#include "ffi/unicode.h"
#include "recipe/enum_names.h"

namespace forevec {
namespace {

struct TextColumn {
  bool is_right_aligned = true;
  std::vector<std::string> cells;  // The heading first.
};

std::size_t count_code_points(const std::string& text) {
  return std::ranges::count_if(text, [](char byte) { return (byte & 0xC0) != 0x80; });
}

std::string format_table(std::span<const TextColumn> columns) {
  std::vector<std::string> lines(columns[0].cells.size());
  for (const TextColumn& column : columns) {
    const auto cells =
        column.cells | std::views::transform(escape_controls) | std::ranges::to<std::vector>();
    const std::size_t width = std::ranges::max(cells | std::views::transform(count_code_points));
    for (const auto [line, cell] : std::views::zip(lines, cells)) {
      line += column.is_right_aligned ? fmt::format("{:>{}}  ", cell, width)
                                      : fmt::format("{:<{}}  ", cell, width);
    }
  }
  std::string table;
  for (const std::string& line : lines) {
    table += line.substr(0, line.find_last_not_of(' ') + 1) + '\n';
  }
  return table;
}

// The change of the cluster's fraction of the rows, in percentage points.
std::string format_change(const Grouping& grouping, const Group& group, int row_count) {
  if (group.is_new) return "new";
  const double earlier_row_count = std::max(1, grouping.earlier_row_count.value_or(0));
  return fmt::format("{:+.1f}", 100.0 * group.size / std::max(1, row_count) -
                                    100.0 * group.earlier_size / earlier_row_count);
}

std::string format_clusters(const Grouping& grouping) {
  const int row_count =
      std::ranges::fold_left(grouping.groups | std::views::transform(&Group::size), 0, std::plus{});
  std::vector<TextColumn> columns{{true, {"cluster"}}, {true, {"rows"}},  {true, {"cohesion"}},
                                  {true, {"change"}},  {false, {"name"}}, {false, {"words"}}};
  // `cluster` is a Group or a Subcluster.
  const auto add_line = [&](const std::string& number, const auto& cluster,
                            const std::string& change, const std::string& indent) {
    const std::string cells[] = {number,
                                 std::to_string(cluster.size),
                                 cluster.size > 1 ? fmt::format("{:.2f}", cluster.cohesion) : "",
                                 change,
                                 indent + cluster.name,
                                 fmt::to_string(fmt::join(cluster.words, ", "))};
    for (const auto [column, cell] : std::views::zip(columns, cells)) column.cells.push_back(cell);
  };
  for (const auto [cluster, group] : std::views::enumerate(grouping.groups)) {
    if (group.merged_into) continue;
    add_line(std::to_string(cluster), group, format_change(grouping, group, row_count), "");
    if (group.subclusters.size() < 2) continue;
    for (const Subcluster& subcluster : group.subclusters) add_line("", subcluster, "", "- ");
  }
  if (!grouping.earlier_row_count) columns.erase(columns.begin() + 3);
  return format_table(columns);
}

// Has the most frequent values, or the latest periods.
std::string format_breakdown(const Grouping& grouping, const CategoricalColumn& column) {
  const int total_count = static_cast<int>(column.values.size());
  const int shown_count = std::min(total_count, 8);
  const int first_index = column.period ? total_count - shown_count : 0;

  std::vector<TextColumn> columns{
      {false,
       {column.period ? fmt::format("{}, by {}", column.name, get_enum_name(*column.period))
                      : column.name}}};
  std::vector<std::size_t> line_indices;
  for (const Group& group : grouping.groups) {
    line_indices.push_back(columns[0].cells.size());
    if (!group.merged_into) columns[0].cells.push_back(group.name);
  }
  for (const std::string& value : std::span(column.values).subspan(first_index, shown_count)) {
    std::vector<std::string> cells(columns[0].cells.size(), "0");
    cells[0] = value.empty() ? "(empty)" : fmt::format("{:.24}", value);
    columns.push_back({true, std::move(cells)});
  }
  for (const BreakdownCount& count : compute_breakdown(grouping, column)) {
    const int offset = count.value_index - first_index;
    if (offset < 0 || offset >= shown_count) continue;
    columns[offset + 1].cells[line_indices[count.cluster]] = std::to_string(count.count);
  }
  if (shown_count == total_count) return format_table(columns);
  return fmt::format("{}These are {} of {} values; --breakdown FILE writes all.\n",
                     format_table(columns), shown_count, total_count);
}

}  // namespace

std::string format_cluster_summary(std::span<const Grouping> groupings,
                                   std::span<const CategoricalColumn> breakdown_columns) {
  std::vector<std::string> sections;
  for (const Grouping& grouping : groupings) {
    const std::string& instruction = grouping.instruction;
    sections.push_back((instruction.empty() ? "" : escape_controls(instruction) + '\n') +
                       format_clusters(grouping));
    for (const CategoricalColumn& column : breakdown_columns) {
      sections.push_back(format_breakdown(grouping, column));
    }
  }
  return fmt::to_string(fmt::join(sections, "\n"));
}

}  // namespace forevec
