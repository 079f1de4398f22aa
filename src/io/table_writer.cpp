#include "io/table_writer.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <utility>

#include "base/fail.h"
#include "base/json.h"
#include "ffi/table_encoder.h"
#include "io/csv.h"
#include "io/partial_file.h"
#include "io/sources.h"

namespace forevec {
namespace {

namespace fs = std::filesystem;

std::optional<Format> get_output_format(const fs::path& path) {
  const std::string extension = to_lower_case(path.extension().string());
  if (extension == ".csv") return Format::csv;
  if (extension == ".tsv") return Format::tsv;
  if (extension == ".jsonl") return Format::json;
  if (extension == ".xlsx") return Format::xlsx;
  if (extension == ".parquet") return Format::parquet;
  return std::nullopt;
}

std::size_t count_utf16_units(std::string_view text) {
  std::size_t count = 0;
  for (const unsigned char byte : text) count += ((byte & 0xC0) != 0x80) + (byte >= 0xF0);
  return count;
}

void check_excel_limits(const fs::path& path, const OutputTable& table) {
  const auto check_count = [&](std::size_t count, std::size_t limit, std::string_view unit,
                               const auto& describe_subject) {
    if (count <= limit) return;
    fail("cannot write {}: {} has {} {}, and Excel's limit is {}; write .csv or .parquet instead",
         path.string(), describe_subject(), count, unit, limit);
  };
  constexpr std::size_t max_cell_length = 32'767;
  check_count(table.row_count + 1, 1'048'576, "rows with its header", [] { return "the table"; });
  check_count(table.columns.size(), 16'384, "columns", [] { return "the table"; });
  for (const std::string& name : table.columns) {
    check_count(count_utf16_units(name), max_cell_length, "characters",
                [] { return "a column name"; });
  }
  for (std::size_t row_index = 0; row_index < table.row_count; ++row_index) {
    for (const Cell& cell : table.get_cells(row_index)) {
      check_count(count_utf16_units(cell.text), max_cell_length, "characters", [&] {
        return fmt::format("{}, column \"{}\",",
                           table.describe_row ? table.describe_row(row_index)
                                              : fmt::format("row {}", row_index + 1),
                           table.columns[cell.column]);
      });
    }
  }
}

std::string format_delimited_row(std::vector<Cell> cells, std::size_t column_count,
                                 char delimiter) {
  std::ranges::sort(cells, {}, &Cell::column);
  std::string line;
  std::size_t column = 0;
  for (const Cell& cell : cells) {
    line.append(cell.column - std::exchange(column, cell.column), delimiter);
    const bool is_literal = cell.is_unquoted && cell.kind == Cell::Kind::value;  // Never a formula.
    line += is_literal ? '"' + cell.text + '"' : quote_csv_field(cell.text);
  }
  return line.append(column_count - 1 - column, delimiter) + "\r\n";
}

void write_delimited(PartialFile& file, const OutputTable& table, char delimiter) {
  std::vector<Cell> header;
  for (const std::string& name : table.columns) {
    header.push_back({.text = name, .column = header.size()});
  }
  file.append(csv_bom);
  file.append(format_delimited_row(header, header.size(), delimiter));
  for (std::size_t row_index = 0; row_index < table.row_count; ++row_index) {
    file.append(format_delimited_row(table.get_cells(row_index), header.size(), delimiter));
  }
}

// The values of columns that share a name become one list.
void write_json_lines(PartialFile& file, const OutputTable& table) {
  for (std::size_t row_index = 0; row_index < table.row_count; ++row_index) {
    std::vector<const std::string*> names;
    std::map<std::string_view, std::vector<std::string>> values;
    for (const Cell& cell : table.get_cells(row_index)) {
      const std::string& name = table.columns[cell.column];
      if (!values.contains(name)) names.push_back(&name);
      values[name].push_back(format_json_value(cell));
    }
    std::vector<std::string> members;
    for (const std::string* name : names) {
      const std::vector<std::string>& column_values = values[*name];
      members.push_back(format_json_string(*name) + ':' +
                        (column_values.size() == 1
                             ? column_values[0]
                             : fmt::format("[{}]", fmt::join(column_values, ","))));
    }
    file.append(fmt::format("{{{}}}\n", fmt::join(members, ",")));
  }
}

}  // namespace

Cell make_null_cell() { return {.is_unquoted = true}; }

Cell make_text_cell(std::optional<std::string> text) {
  return text ? Cell{.text = *std::move(text)} : make_null_cell();
}

Cell make_integer_cell(std::int64_t value) {
  return {.text = std::to_string(value), .is_unquoted = true};
}

Cell make_number_cell(double value) {
  return {.text = std::isfinite(value) ? fmt::format("{:.4f}", value) : "", .is_unquoted = true};
}

Cell make_boolean_cell(bool value) {
  return {.text = value ? "true" : "false", .is_unquoted = true};
}

std::string format_json_value(const Cell& cell) {
  if (cell.kind == Cell::Kind::nested) {
    std::string text = cell.text;
    std::erase_if(text, [](char character) { return character == '\n' || character == '\r'; });
    return text;
  }
  if (!cell.is_unquoted) return format_json_string(cell.text);
  return cell.text.empty() ? "null" : cell.text;
}

bool has_table_extension(const fs::path& path) { return get_output_format(path).has_value(); }

void check_table_path(const fs::path& path) {
  if (!has_table_extension(path)) {
    fail("the output \"{}\" must end in {}", path.string(), table_extensions);
  }
  PartialFile::check_writable(path);
}

void check_table(const fs::path& path, const OutputTable& table) {
  check_table_path(path);
  if (get_output_format(path) == Format::xlsx) check_excel_limits(path, table);
}

void write_table(const fs::path& path, const OutputTable& table) {
  check_table(path, table);
  const Format format = *get_output_format(path);
  PartialFile file(path);
  file.restart();
  if (format == Format::json) {
    write_json_lines(file, table);
  } else if (format == Format::csv || format == Format::tsv) {
    write_delimited(file, table, format == Format::csv ? ',' : '\t');
  } else {
    encode_table(format, table.columns, table.row_count, table.get_cells,
                 [&](std::string_view bytes) { file.append(bytes); });
  }
  file.commit();
}

}  // namespace forevec
