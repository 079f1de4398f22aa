#include "cli/table_command.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <ranges>

#include "ffi/unicode.h"
#include "io/result_table.h"

namespace forevec::cli {
namespace {

std::size_t count_characters(std::string_view text) {
  return std::ranges::count_if(text, [](char byte) { return (byte & 0xC0) != 0x80; });
}

}  // namespace

InputTable read_rows_for_outputs(TextInput& input, const std::vector<std::string>& outputs) {
  for (const std::string& output : outputs) check_table_path(output);
  input.read_all_columns = !outputs.empty();
  InputTable table = read_input_table(input);
  for (const std::string& output : outputs) check_result_table(output, table);
  return table;
}

std::string describe_outputs(const std::vector<std::string>& outputs) {
  return outputs.empty() ? "" : fmt::format(", into {}", fmt::join(outputs, ", "));
}

std::string format_columns(std::vector<std::vector<std::string>> rows) {
  constexpr std::size_t max_width = 50;
  std::vector<std::size_t> widths(rows.front().size());
  for (std::vector<std::string>& row : rows) {
    for (auto [cell, width] : std::views::zip(row, widths)) {
      cell = escape_controls(cell);
      if (count_characters(cell) > max_width) cell = fmt::format("{:.{}}…", cell, max_width - 1);
      width = std::max(width, count_characters(cell));
    }
  }
  std::string text;
  for (const std::vector<std::string>& row : rows) {
    for (std::size_t column = 0; column + 1 < row.size(); ++column) {
      text += fmt::format("{:{}}  ", row[column], widths[column]);
    }
    text += row.back() + '\n';
  }
  return text;
}

}  // namespace forevec::cli
