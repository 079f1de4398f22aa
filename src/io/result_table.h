#pragma once

#include <filesystem>
#include <span>
#include <string>
#include <vector>

#include "io/input_table.h"
#include "io/table_writer.h"

namespace forevec {

struct ResultColumn {
  std::string name;
  std::vector<Cell> cells;  // One for each row of the input. `Cell::column` is ignored.
};

// If the input has a column with one of these names, all of them get "_2" (or "_3", ...).
struct ResultColumnGroup {
  std::vector<ResultColumn> columns;
  std::string name_suffix;  // Appended to each name, such as ": What went wrong?".
};

// Throws unless `input` can be written to `path`. Call it before the results are computed.
void check_result_table(const std::filesystem::path& path, const InputTable& input);

// Writes "id" unless the input has that column, then every input column (or "text" if none was
// read), then the result columns.
void write_result_table(const std::filesystem::path& path, const InputTable& input,
                        std::span<const ResultColumnGroup> results);

// Returns a JSON list with one object for each row: its "id" and the result columns.
std::string format_results_as_json(std::span<const std::string> ids,
                                   std::span<const ResultColumn> results);

}  // namespace forevec
