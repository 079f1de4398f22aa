#include "io/texts.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "base/fail.h"
#include "ffi/utf8.h"
#include "io/sources.h"

namespace forevec {
namespace {

[[noreturn]] void throw_no_default_column(const Table& table) {
  fail("{} has no column \"text\"; choose with --column from {}", table.source().name(),
       list_columns(table));
}

// A single column is the default, unless using it could drop a text or embed a header.
std::string select_default_column(const Table& table) {
  const std::string name = table.source().name();
  const std::vector<std::string>& columns = table.columns();
  if (columns.size() > 1 || has_column(table, "id") || has_column(table, "_id")) {
    if (table.has_all_keys() && !has_column(table, "text")) throw_no_default_column(table);
    return "text";
  }
  if (table.has_title()) {
    fail(
        "{} has a row \"text\" below its first; if that is the header pass --column text, or else "
        "name the first row with --column",
        name);
  }
  const Format format = table.source().format;
  const bool has_header = format != Format::json && format != Format::parquet;
  if (has_header && std::ranges::count(columns[0], ' ') > 1) {
    fail(
        "{} starts with {}, which may be a text; if so pass --no-header, or else name the column "
        "with --column",
        name, list_columns(table));
  }
  return columns[0];
}

// Whether a first line is JSON, or a header with the column "text".
bool is_table_start(std::string_view line) {
  if (line.starts_with("{\"") || line.starts_with("[{") || line.starts_with("[\"") || line == "[") {
    return true;
  }
  std::string fields = "," + to_lower_case(line) + ",";
  std::erase(fields, '"');
  std::ranges::replace_if(
      fields, [](char character) { return character == ';' || character == '\t'; }, ',');
  return fields != ",text," && fields.contains(",text,");
}

}  // namespace

std::string SourceLocation::describe() const {
  if (source == nullptr) return fmt::format("--text {}", row_number);
  return row_number == 0 ? source->name() : source->format_location(row_number);
}

// The table's reader handles encodings and line endings. It omits blank lines, but counts them.
std::string read_document(const Source& source, const TableOptions& options,
                          bool keeps_blank_lines) {
  constexpr std::size_t max_size = std::size_t{16} << 20;  // Same limit as for a table row.
  Table table(source, options, "text");
  std::string text;
  std::uint64_t last_line_number = 0;
  for (Row line; table.read_row(line); last_line_number = line.number) {
    if (keeps_blank_lines) {
      const std::uint64_t line_feed_count =
          line.number - std::max<std::uint64_t>(last_line_number, 1);
      text.append(std::min<std::uint64_t>(line_feed_count, max_size), '\n');
    } else if (last_line_number > 0) {
      text += line.number == last_line_number + 1 ? "\n" : "\n\n";
    }
    text += line.cells[0].text;
    if (text.size() > max_size) {
      fail("{} has more than {} MiB of text: split it", source.name(), max_size >> 20);
    }
  }
  return text;
}

std::optional<Text> TextReader::next() {
  if (inline_text_count_ < input_.texts.size()) {
    const std::string& inline_text = input_.texts[inline_text_count_++];
    Text text{.id = std::to_string(inline_text_count_),
              .text = inline_text,
              .source_location = {nullptr, inline_text_count_}};
    require_utf8(inline_text, text.source_location.describe());
    return text;
  }
  try {
    return read_next_row();
  } catch (const InputError& error) {
    const Source& source = input_.sources[opened_source_count_ - 1];
    if (!source.is_in_directory) throw;
    fail("{}. To skip this file pass --exclude {:?}, or select files with --include GLOB",
         error.what(), source.path.filename().string());
  }
}

const std::vector<std::string>& TextReader::columns() const {
  static const std::vector<std::string> document_columns{"text"};
  return table_ ? table_->columns() : document_columns;
}

std::optional<Text> TextReader::read_next_row() {
  consumed_columns_.clear();
  while (!table_ || !table_->read_row(row_)) {
    if (table_) close_table();
    if (opened_source_count_ == input_.sources.size()) return std::nullopt;
    const Source& source = input_.sources[opened_source_count_++];
    if (source.is_document) return convert_document(source);
    open_table(source);
  }
  ++row_count_;
  return convert_row();
}

void TextReader::open_table(const Source& source) {
  Table& table =
      table_.emplace(source, input_.table, input_.columns.empty() ? "text" : input_.columns[0]);
  row_count_ = 0;
  layout_hint_ = table.get_layout_hint();
  text_selectors_.clear();
  id_selectors_.clear();
  if (table.columns().empty()) return;

  for (const std::string& name : input_.columns) {
    require_column(table, text_selectors_.emplace_back(table, name));
  }
  if (input_.columns.empty()) text_selectors_.emplace_back(table, select_default_column(table));
  assumes_only_column_ =
      input_.columns.empty() && to_lower_case(text_selectors_[0].name()) != "text";
  if (input_.id_column) {
    require_column(table, id_selectors_.emplace_back(table, *input_.id_column));
  } else {
    for (const char* name : {"id", "_id"}) id_selectors_.emplace_back(table, name);
  }

  if (input_.read_all_columns) return;
  std::vector<std::size_t> columns;
  for (ColumnSelector& selector : text_selectors_) columns.append_range(selector.find_columns());
  for (ColumnSelector& selector : id_selectors_) columns.append_range(selector.find_columns());
  table.select_columns(columns);
}

// A column that appears in no row is an error, not a column of empty values.
void TextReader::close_table() {
  if (row_count_ > 0) {
    if (input_.columns.empty() && !text_selectors_[0].was_found()) throw_no_default_column(*table_);
    for (const ColumnSelector& selector : text_selectors_) require_found(*table_, selector);
    if (input_.id_column) require_found(*table_, id_selectors_[0]);
  }
  table_.reset();
}

Text TextReader::convert_document(const Source& source) {
  Text text{.id = repair_utf8(source.path.native()),
            .text = read_document(source, input_.table, input_.keeps_blank_lines),
            .source_location = {&source}};
  if (input_.read_all_columns) text.cells.push_back({text.text});
  consumed_columns_.push_back(0);
  return text;
}

std::vector<Cell> TextReader::select_cells(ColumnSelector& selector) {
  std::vector<Cell> cells = selector.select_cells(row_.cells);
  for (const Cell& cell : cells) {
    if (selector.selects_entire_column(cell.column)) consumed_columns_.push_back(cell.column);
  }
  return cells;
}

Text TextReader::convert_row() {
  const Source& source = input_.sources[opened_source_count_ - 1];
  Text text{.source_location = {&source, row_.number}};
  const std::string location = text.source_location.describe();
  for (ColumnSelector& selector : text_selectors_) {
    for (const Cell& cell : select_cells(selector)) {
      append_with_space(text.text, get_cell_text(cell, location, selector.name(), layout_hint_));
    }
  }
  if (assumes_only_column_) {
    const auto is_alternative = [&](const Cell& cell) {
      return consumed_columns_.empty() || to_lower_case(table_->columns()[cell.column]) == "text";
    };
    if (std::ranges::any_of(row_.cells, is_alternative)) {
      fail("{} has another key for its text; choose with --column from {}", location,
           list_columns(*table_));
    }
  }
  if (source.is_format_assumed && row_count_ == 1 && is_table_start(text.text)) {
    fail("{} looks like a table or JSON; pass --format csv, tsv, json or lines", source.name());
  }

  for (ColumnSelector& selector : id_selectors_) {
    const std::vector<Cell> cells = select_cells(selector);
    if (cells.empty()) continue;
    text.id = get_single_cell(cells, location, selector.name()).text;
    text.has_id = true;
    break;
  }
  if (!text.has_id) {
    text.id = input_.prefix_ids_with_source
                  ? fmt::format("{}:{}", repair_utf8(source.path.native()), row_count_)
                  : std::to_string(row_count_);
  }
  if (input_.read_all_columns) text.cells = std::move(row_.cells);
  return text;
}

}  // namespace forevec
