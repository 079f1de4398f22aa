#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "ffi/table.h"

namespace forevec {

// The supported output extensions, formatted for error messages and help text.
constexpr std::string_view table_extensions = ".csv, .tsv, .jsonl, .xlsx or .parquet";

// A table that is generated one row at a time.
struct OutputTable {
  std::vector<std::string> columns;  // Names may repeat.
  std::size_t row_count = 0;
  std::function<std::vector<Cell>(std::size_t row_index)> get_cells;  // Sparse, in any order.
  std::function<std::string(std::size_t row_index)> describe_row;     // For errors. May be null.
};

Cell make_null_cell();
Cell make_text_cell(std::optional<std::string> text);  // nullopt is null.
Cell make_integer_cell(std::int64_t value);
Cell make_number_cell(double value);  // Rounded to four decimals. NaN and infinity are null.
Cell make_boolean_cell(bool value);

std::string format_json_value(const Cell& cell);

// Whether the path ends in one of `table_extensions`.
bool has_table_extension(const std::filesystem::path& path);

// Throws unless the path has a table extension and can be written.
void check_table_path(const std::filesystem::path& path);

// Like `check_table_path`, and also throws if the table exceeds a limit of the format.
void check_table(const std::filesystem::path& path, const OutputTable& table);

// Checks the table, and writes it atomically in the format of the path's extension.
void write_table(const std::filesystem::path& path, const OutputTable& table);

}  // namespace forevec
