#include "io/columns.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/fail.h"

namespace forevec {
namespace {

[[noreturn]] void throw_missing_column(const Table& table, std::string_view name) {
  if (table.source().format == Format::lines) {
    fail("{} is read as one text per line, so it has no column \"{}\"; for a table pass --format",
         table.source().name(), name);
  }
  fail("{} has no column \"{}\"; it has {}", table.source().name(), name, list_columns(table));
}

std::string format_hint(std::string_view hint) {
  return hint.empty() ? "" : fmt::format(" ({})", hint);
}

}  // namespace

ColumnSelector::ColumnSelector(const std::vector<std::string>& columns, std::string name,
                               std::string_view row_path)
    : columns_(&columns),
      name_(std::move(name)),
      folded_name_(fold_column_name(name_)),
      folded_row_path_(fold_column_name(row_path)) {
  if (folded_name_.starts_with(folded_row_path_)) folded_name_.erase(0, folded_row_path_.size());
}

void ColumnSelector::match_new_columns() {
  while (matches_.size() < columns_->size()) {
    const std::string& column = (*columns_)[matches_.size()];
    const std::string folded_column = fold_column_name(column);
    Match& match = matches_.emplace_back();
    if (folded_column == folded_name_) {
      match.kind = name_.ends_with(column) ? MatchKind::exact : MatchKind::case_insensitive;
    } else if (folded_name_.starts_with(folded_column + '.')) {
      match = {MatchKind::path, static_cast<std::uint32_t>(folded_column.size() + 1)};
    }
  }
}

std::vector<std::size_t> ColumnSelector::find_columns() {
  match_new_columns();
  std::vector<std::size_t> indices;
  for (std::size_t index = 0; index < matches_.size(); ++index) {
    if (matches_[index].kind != MatchKind::none) indices.push_back(index);
  }
  return indices;
}

std::vector<Cell> ColumnSelector::select_cells(std::span<const Cell> cells) {
  match_new_columns();
  MatchKind best_kind = MatchKind::path;
  for (const Cell& cell : cells) best_kind = std::min(best_kind, matches_[cell.column].kind);

  std::vector<Cell> selected_cells;
  for (const Cell& cell : cells) {
    const auto [kind, path_offset] = matches_[cell.column];
    if (kind != best_kind) continue;
    if (kind != MatchKind::path) {
      selected_cells.push_back(cell);
    } else if (cell.kind == Cell::Kind::nested) {
      selected_cells.append_range(
          extract_path(cell, std::string_view(folded_name_).substr(path_offset)));
    }
  }
  was_found_ |= !selected_cells.empty();
  return selected_cells;
}

bool ColumnSelector::selects_entire_column(std::size_t column) const {
  return matches_[column].kind < MatchKind::path;
}

bool has_column(const Table& table, std::string_view name) {
  return !ColumnSelector(table, std::string(name)).find_columns().empty();
}

void require_column(const Table& table, ColumnSelector& selector) {
  if (table.has_all_keys() && selector.find_columns().empty()) {
    throw_missing_column(table, selector.name());
  }
}

void require_found(const Table& table, const ColumnSelector& selector) {
  if (!selector.was_found()) throw_missing_column(table, selector.name());
}

std::string list_columns(const Table& table) {
  constexpr std::size_t max_listed_count = 40;
  const std::vector<std::string>& columns = table.columns();
  std::string column_list;
  for (std::size_t index = 0; index < std::min(max_listed_count, columns.size()); ++index) {
    column_list += fmt::format("{}\"{:.80}\"", index > 0 ? ", " : "", columns[index]);
  }
  if (columns.size() > max_listed_count)
    column_list += fmt::format(" and {} more", columns.size() - max_listed_count);
  return column_list + format_hint(table.get_layout_hint());
}

void append_with_space(std::string& text, std::string_view part) {
  if (!text.empty() && !part.empty()) text += ' ';
  text += part;
}

std::string_view get_cell_text(const Cell& cell, std::string_view location, std::string_view column,
                               std::string_view layout_hint) {
  if (cell.kind == Cell::Kind::value) return cell.text;
  if (cell.kind == Cell::Kind::binary) return "";
  if (cell.text.find_first_not_of("[]{} \t\r\n") == std::string::npos) return "";
  fail(
      "{} has a list or an object in the column \"{}\", where a scalar is expected; select with a "
      "dotted path, in which 0 is a list's first item and * joins all its items{}",
      location, column, format_hint(layout_hint));
}

Cell get_single_cell(std::span<const Cell> cells, std::string_view location,
                     std::string_view column) {
  Cell single_cell;
  for (const Cell& cell : cells) {
    if (cell.text.empty()) continue;
    if (!single_cell.text.empty() && single_cell.text != cell.text) {
      fail("{} has both \"{:.40}\" and \"{:.40}\" under the name \"{}\"; rename one column",
           location, single_cell.text, cell.text, column);
    }
    single_cell = cell;
  }
  return single_cell;
}

}  // namespace forevec
