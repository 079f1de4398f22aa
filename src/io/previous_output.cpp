#include "io/previous_output.h"

#include <fmt/format.h>

#include <algorithm>
#include <fstream>
#include <string>
#include <vector>

#include "io/columns.h"
#include "io/csv.h"
#include "io/sources.h"

namespace forevec {
namespace {

namespace fs = std::filesystem;

bool has_vector_columns(const Table& table) {
  std::vector<std::string> columns = table.columns();
  std::erase(columns, "answers");  // From --answers.
  std::vector<std::string> expected_columns{"id", "instruction", "tokens"};
  if (table.source().format != Format::csv) {
    expected_columns.emplace_back("embedding");
  } else {
    do {
      expected_columns.push_back(fmt::format("embedding_{}", expected_columns.size() - 3));
    } while (expected_columns.size() < columns.size());
  }
  return columns == expected_columns;
}

// Returns the name prefix of a result column that identifies an output of this `kind`.
std::string_view get_marker_column_prefix(OutputKind kind) {
  if (kind == OutputKind::clusters) return "second_cluster_name";
  return kind == OutputKind::labels ? "second_label" : "duplicate_";
}

// Other programs that write the same columns differ in quotes, spaces or the BOM.
bool has_result_serialization(const Source& source, std::string_view marker_prefix) {
  std::ifstream file(source.path);
  std::string line;
  std::getline(file, line);
  if (source.format == Format::json) {
    return line.starts_with("{\"") && line.contains(fmt::format(",\"{}", marker_prefix));
  }
  return line.starts_with(std::string(csv_bom) + '"') && line.ends_with("\"\r");
}

// A row that another program appended lacks the result columns.
bool has_column_prefix(const Table& table, const Row& row, std::string_view prefix) {
  return std::ranges::any_of(row.cells, [&](const Cell& cell) {
    return table.columns()[cell.column].starts_with(prefix);
  });
}

}  // namespace

bool is_previous_output(const fs::path& path, OutputKind kind) {
  if (fs::is_empty(path)) return true;  // Shell redirection creates an empty file.
  const std::optional<Format> format = detect_format(path);
  if (kind == OutputKind::other || !format) return false;

  Table table({path, *format}, {}, "id");
  if (kind == OutputKind::vectors) {
    table.select_columns({});
    for (Row row; !table.has_all_keys() && table.read_row(row);) continue;
    return has_vector_columns(table);
  }
  const std::string_view marker_prefix = get_marker_column_prefix(kind);
  if (!has_result_serialization(table.source(), marker_prefix) || !has_column(table, "id"))
    return false;
  for (Row row; table.read_row(row);) {
    if (!has_column_prefix(table, row, marker_prefix)) return false;
    // Issue trackers export "duplicate_of" too.
    if (marker_prefix == "duplicate_" && !has_column_prefix(table, row, "duplicate_count") &&
        !has_column_prefix(table, row, "similarity")) {
      return false;
    }
  }
  return true;
}

}  // namespace forevec
