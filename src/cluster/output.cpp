#include "cluster/output.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <ranges>
#include <utility>

#include "base/fail.h"
#include "cluster/report.h"
#include "io/partial_file.h"
#include "io/result_table.h"
#include "io/sources.h"

namespace forevec {
namespace {

std::string get_extension(const std::filesystem::path& path) {
  return to_lower_case(path.extension().string());
}

bool is_report_path(const std::string& path) { return get_extension(path) == ".html"; }

Cell make_optional_text_cell(const std::string& text) {
  return text.empty() ? make_null_cell() : make_text_cell(text);
}

// A JSON list, or text such as "late 41%, delayed 20%".
Cell make_answers_cell(std::span<const AnswerWord> answers, bool is_json) {
  std::vector<std::string> items;
  for (const auto& [word, probability] : answers) {
    items.push_back(is_json ? fmt::format(R"({{"word":{},"probability":{}}})",
                                          format_json_value(make_text_cell(word)),
                                          format_json_value(make_number_cell(probability)))
                            : fmt::format("{} {:.0f}%", word, 100 * probability));
  }
  if (!is_json) return make_text_cell(fmt::to_string(fmt::join(items, ", ")));
  return {fmt::format("[{}]", fmt::join(items, ",")), Cell::Kind::nested};
}

// The first two are the cluster's number and name. All are null for an empty text.
std::vector<ResultColumn> make_result_columns(const Grouping& grouping, bool is_json) {
  std::vector<ResultColumn> columns;
  const auto add_column = [&](const char* name, const auto& make_cell) {
    std::vector<Cell>& cells = columns.emplace_back(name).cells;
    cells.reserve(grouping.clusters.size());
    for (const auto [row, cluster] : std::views::enumerate(grouping.clusters)) {
      cells.push_back(cluster == Grouping::none ? make_null_cell()
                                                : make_cell(row, grouping.groups[cluster]));
    }
  };
  add_column("cluster",
             [&](auto row, const Group&) { return make_integer_cell(grouping.clusters[row]); });
  add_column("cluster_name", [](auto, const Group& group) { return make_text_cell(group.name); });
  add_column("subcluster",
             [&](auto row, const Group&) { return make_integer_cell(grouping.subclusters[row]); });
  add_column("subcluster_name", [&](auto row, const Group& group) {
    return make_text_cell(group.subclusters[grouping.subclusters[row]].name);
  });
  add_column("confidence",
             [&](auto row, const Group&) { return make_number_cell(grouping.confidences[row]); });
  add_column("second_cluster", [&](auto row, const Group&) {
    const int second = grouping.second_clusters[row];
    return second == Grouping::none ? make_null_cell() : make_integer_cell(second);
  });
  add_column("second_cluster_name", [&](auto row, const Group&) {
    const int second = grouping.second_clusters[row];
    return second == Grouping::none ? make_null_cell()
                                    : make_text_cell(grouping.groups[second].name);
  });
  add_column("answers", [&](auto row, const Group&) {
    return make_answers_cell(grouping.answers[row], is_json);
  });
  if (grouping.earlier_row_count) {
    add_column("is_new", [](auto, const Group& group) { return make_boolean_cell(group.is_new); });
  }
  return columns;
}

void write_row_table(const std::string& path, const ClusterInput& input,
                     std::span<const Grouping> groupings) {
  std::vector<ResultColumnGroup> results;
  for (const Grouping& grouping : groupings) {
    const std::string suffix = groupings.size() > 1 ? ": " + grouping.instruction : "";
    auto columns = make_result_columns(grouping, get_extension(path) == ".jsonl");
    // Two groups, so that an input column named "answers" does not rename "cluster".
    const auto moved = columns | std::views::as_rvalue;
    results.push_back({moved | std::views::take(2) | std::ranges::to<std::vector>(), suffix});
    results.push_back({moved | std::views::drop(2) | std::ranges::to<std::vector>(), suffix});
  }
  write_result_table(path, input.table, results);
}

void write_breakdown_table(const std::string& path, const ClusterInput& input,
                           std::span<const Grouping> groupings) {
  struct Entry {
    const Grouping* grouping;
    const CategoricalColumn* column;
    BreakdownCount count;
  };
  std::vector<Entry> entries;
  for (const Grouping& grouping : groupings) {
    for (const CategoricalColumn& column : input.breakdown_columns) {
      for (const BreakdownCount& count : compute_breakdown(grouping, column)) {
        entries.push_back({&grouping, &column, count});
      }
    }
  }
  const auto get_cells = [&](std::size_t row_index) {
    const auto& [grouping, column, count] = entries[row_index];
    std::vector cells{make_optional_text_cell(grouping->instruction),
                      make_text_cell(column->name),
                      make_optional_text_cell(column->values[count.value_index]),
                      make_integer_cell(count.cluster),
                      make_text_cell(grouping->groups[count.cluster].name),
                      make_integer_cell(count.count),
                      make_number_cell(count.share)};
    for (std::size_t index = 0; index < cells.size(); ++index) cells[index].column = index;
    return cells;
  };
  write_table(path,
              {{"instruction", "column", "value", "cluster", "cluster_name", "count", "share"},
               entries.size(),
               get_cells});
}

void write_report(const std::string& path, const ClusterInput& input,
                  std::span<const Grouping> groupings) {
  PartialFile file(path);
  file.restart();
  file.append(make_report(input, groupings));
  file.commit();
}

}  // namespace

bool ClusterOutputs::has_report() const { return std::ranges::any_of(paths, is_report_path); }

bool ClusterOutputs::has_row_table() const { return !std::ranges::all_of(paths, is_report_path); }

void check_cluster_outputs(const ClusterOutputs& outputs, const ColumnOptions& columns) {
  for (const std::string& path : outputs.paths) {
    if (!is_report_path(path) && !has_table_extension(path)) {
      fail("the output \"{}\" must end in .html, {}", path, table_extensions);
    }
    PartialFile::check_writable(path);
  }
  if (!columns.shown.empty() && !outputs.has_report()) {
    fail("--show is for a report; add -o report.html");
  }
  if (!outputs.breakdown_path) return;
  if (columns.by.empty() && !columns.time) fail("--breakdown needs --by COLUMN or --time COLUMN");
  check_table_path(*outputs.breakdown_path);
  const auto resolve_path = [](const std::string& path) {
    return std::filesystem::weakly_canonical(std::filesystem::absolute(path));
  };
  if (std::ranges::contains(outputs.paths, resolve_path(*outputs.breakdown_path), resolve_path)) {
    fail("\"{}\" is both --output and --breakdown; name two files", *outputs.breakdown_path);
  }
}

void check_output_limits(const ClusterOutputs& outputs, const ClusterInput& input) {
  for (const std::string& path : outputs.paths) {
    if (!is_report_path(path)) check_result_table(path, input.table);
  }
}

void write_cluster_outputs(const ClusterOutputs& outputs, const ClusterInput& input,
                           std::span<const Grouping> groupings) {
  for (const std::string& path : outputs.paths) {
    (is_report_path(path) ? write_report : write_row_table)(path, input, groupings);
  }
  if (outputs.breakdown_path) write_breakdown_table(*outputs.breakdown_path, input, groupings);
}

std::string format_rows_as_json(const ClusterInput& input, std::span<const Grouping> groupings) {
  std::vector<std::vector<ResultColumn>> results;
  for (const Grouping& grouping : groupings) {
    results.push_back(make_result_columns(grouping, true));
    results.back()[1].name = "name";
  }
  std::string json = "[";
  for (std::size_t row = 0; row < input.table.ids.size(); ++row) {
    for (const auto [grouping, columns] : std::views::zip(groupings, results)) {
      json += fmt::format("{}\n{{\"id\":{},\"instruction\":{}", json.size() > 1 ? "," : "",
                          format_json_value(make_text_cell(input.table.ids[row])),
                          format_json_value(make_optional_text_cell(grouping.instruction)));
      for (const auto& [name, cells] : columns) {
        json += fmt::format(",\"{}\":{}", name, format_json_value(cells[row]));
      }
      json += '}';
    }
  }
  return json + "\n]\n";
}

}  // namespace forevec
