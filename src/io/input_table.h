#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <vector>

#include "io/texts.h"

namespace forevec {

// All rows of a job's input, in memory. Only `ids` and `texts` are required.
struct InputTable {
  std::vector<std::string> ids;
  std::vector<std::string> texts;
  std::vector<std::string> columns;       // Empty unless `TextInput::read_all_columns` was set.
  std::vector<std::vector<Cell>> cells;   // For each row, and sparse: see `Row::cells`.
  std::string row_path;                   // See `Table::get_row_path`.
  std::vector<SourceLocation> locations;  // Their `source` points into the TextInput.

  // Returns a location such as "tickets.csv: line 7", or "row 6" if `locations` is empty.
  [[nodiscard]] std::string describe_row(std::size_t row_index) const;
};

// The columns of several sources are merged by name. Throws if there is no row.
InputTable read_input_table(const TextInput& input);

// `row_indices` must not repeat.
InputTable select_rows(InputTable table, std::span<const std::size_t> row_indices);

}  // namespace forevec
