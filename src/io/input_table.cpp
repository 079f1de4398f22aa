#include "io/input_table.h"

#include <fmt/format.h>

#include <map>
#include <ranges>
#include <utility>

#include "base/fail.h"

namespace forevec {
namespace {

// Maps each source's column indices to merged column indices, by name and occurrence number.
class ColumnMerger {
 public:
  explicit ColumnMerger(std::vector<std::string>& merged_columns)
      : merged_columns_(merged_columns) {}

  void start_source() {
    source_to_merged_.clear();
    occurrence_counts_.clear();
  }

  // `names` lists the currently known columns of the source.
  void remap_cells(std::vector<Cell>& cells, const std::vector<std::string>& names) {
    for (const std::string& name : names | std::views::drop(source_to_merged_.size())) {
      const auto [entry, is_new] =
          merged_indices_.try_emplace({name, occurrence_counts_[name]++}, merged_columns_.size());
      if (is_new) merged_columns_.push_back(name);
      source_to_merged_.push_back(entry->second);
    }
    for (Cell& cell : cells) cell.column = source_to_merged_[cell.column];
  }

 private:
  std::vector<std::string>& merged_columns_;
  std::map<std::pair<std::string, std::size_t>, std::size_t> merged_indices_;
  std::map<std::string, std::size_t> occurrence_counts_;
  std::vector<std::size_t> source_to_merged_;
};

template <class Value>
void select_values(std::vector<Value>& values, std::span<const std::size_t> indices) {
  if (values.empty()) return;
  std::vector<Value> selected_values;
  for (const std::size_t index : indices) selected_values.push_back(std::move(values[index]));
  values = std::move(selected_values);
}

}  // namespace

std::string InputTable::describe_row(std::size_t row_index) const {
  return locations.empty() ? fmt::format("row {}", row_index + 1) : locations[row_index].describe();
}

InputTable read_input_table(const TextInput& input) {
  InputTable table;
  TextReader reader(input);
  ColumnMerger merger(table.columns);
  while (auto row = reader.next()) {
    const Source* source = row->source_location.source;
    if (source != nullptr && (table.locations.empty() || table.locations.back().source != source)) {
      merger.start_source();
      if (!source->is_document) table.row_path = reader.table().get_row_path();
    }
    if (!row->cells.empty()) merger.remap_cells(row->cells, reader.columns());
    table.cells.push_back(std::move(row->cells));
    table.ids.push_back(std::move(row->id));
    table.texts.push_back(std::move(row->text));
    table.locations.push_back(row->source_location);
  }
  if (table.ids.empty()) {
    fail("{} has no rows", input.sources.size() == 1 ? input.sources[0].name() : "the input");
  }
  return table;
}

InputTable select_rows(InputTable table, std::span<const std::size_t> row_indices) {
  select_values(table.ids, row_indices);
  select_values(table.texts, row_indices);
  select_values(table.cells, row_indices);
  select_values(table.locations, row_indices);
  return table;
}

}  // namespace forevec
