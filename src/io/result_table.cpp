#include "io/result_table.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "base/fail.h"
#include "io/columns.h"

namespace forevec {
namespace {

std::vector<std::size_t> find_column_indices(const std::vector<std::string>& columns,
                                             std::string name) {
  ColumnSelector selector(columns, std::move(name));
  std::vector<std::size_t> indices = selector.find_columns();
  std::erase_if(indices, [&](std::size_t index) { return !selector.selects_entire_column(index); });
  return indices;
}

void append_unique_names(std::vector<std::string>& columns, const ResultColumnGroup& group) {
  std::string suffix = group.name_suffix;
  const auto has_name_collision = [&](const ResultColumn& column) {
    return !find_column_indices(columns, column.name + suffix).empty();
  };
  for (int suffix_number = 2; std::ranges::any_of(group.columns, has_name_collision);
       ++suffix_number) {
    suffix = fmt::format("_{}{}", suffix_number, group.name_suffix);
  }
  for (const ResultColumn& column : group.columns) columns.push_back(column.name + suffix);
}

// `input` and `results` must outlive the returned table.
OutputTable join_results(const InputTable& input, std::span<const ResultColumnGroup> results) {
  if (input.ids.size() != input.texts.size()) {
    fail("there are {} ids for {} texts", input.ids.size(), input.texts.size());
  }
  OutputTable table{.columns = input.columns, .row_count = input.ids.size()};
  if (table.columns.empty()) table.columns.emplace_back("text");
  std::vector<std::size_t> id_columns = find_column_indices(table.columns, "id");
  const std::size_t input_offset = id_columns.empty() ? 1 : 0;
  if (id_columns.empty()) {
    table.columns.insert(table.columns.begin(), "id");
    id_columns = {0};
  }
  const std::size_t result_offset = table.columns.size();
  for (const ResultColumnGroup& group : results) append_unique_names(table.columns, group);

  table.describe_row = [&input](std::size_t row_index) { return input.describe_row(row_index); };
  table.get_cells = [=, &input](std::size_t row_index) {
    std::vector<Cell> cells;
    if (input.columns.empty()) {
      cells.push_back({input.texts[row_index]});
    } else {
      cells = input.cells[row_index];
    }
    for (Cell& cell : cells) cell.column += input_offset;
    if (std::ranges::find_first_of(cells, id_columns, {}, &Cell::column) == cells.end()) {
      cells.insert(cells.begin(), {.text = input.ids[row_index], .column = id_columns[0]});
    }
    for (std::size_t column = result_offset; const ResultColumnGroup& group : results) {
      for (const ResultColumn& result : group.columns) {
        cells.emplace_back(result.cells[row_index]).column = column++;
      }
    }
    return cells;
  };
  return table;
}

}  // namespace

void check_result_table(const std::filesystem::path& path, const InputTable& input) {
  check_table(path, join_results(input, {}));
}

void write_result_table(const std::filesystem::path& path, const InputTable& input,
                        std::span<const ResultColumnGroup> results) {
  write_table(path, join_results(input, results));
}

std::string format_results_as_json(std::span<const std::string> ids,
                                   std::span<const ResultColumn> results) {
  std::string json = "[";
  for (std::size_t row_index = 0; row_index < ids.size(); ++row_index) {
    json += fmt::format("{}\n{{\"id\":{}", row_index > 0 ? "," : "",
                        format_json_value({ids[row_index]}));
    for (const auto& [name, cells] : results) {
      json += fmt::format(",{}:{}", format_json_value({name}), format_json_value(cells[row_index]));
    }
    json += '}';
  }
  return json + "\n]\n";
}

}  // namespace forevec
