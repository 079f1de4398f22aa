#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "ffi/table.h"

namespace forevec {

// Resolves a user-supplied column name in each row: by exact match, else case-insensitively, else
// as a dotted path into a nested column.
class ColumnSelector {
 public:
  // `columns` must outlive the selector, and may grow. `name` may start with `row_path`.
  ColumnSelector(const std::vector<std::string>& columns, std::string name,
                 std::string_view row_path = "");
  ColumnSelector(const Table& table, std::string name)
      : ColumnSelector(table.columns(), std::move(name), table.get_row_path()) {}

  [[nodiscard]] const std::string& name() const { return name_; }

  // Returns the indices of the currently known columns that may match the name.
  std::vector<std::size_t> find_columns();

  // Returns no cells if the row lacks the name, and several if the name repeats or its path has a
  // "*".
  std::vector<Cell> select_cells(std::span<const Cell> cells);

  // True if the name selects `column` itself rather than a path inside it.
  [[nodiscard]] bool selects_entire_column(std::size_t column) const;

  // Whether `select_cells` has found the name in any row.
  [[nodiscard]] bool was_found() const { return was_found_; }

 private:
  enum class MatchKind : std::uint8_t { exact, case_insensitive, path, none };  // By priority.
  struct Match {
    MatchKind kind = MatchKind::none;
    std::uint32_t path_offset = 0;  // Where the path inside the column starts in `folded_name_`.
  };

  void match_new_columns();

  const std::vector<std::string>* columns_;
  std::string name_;
  std::string folded_name_;
  std::string folded_row_path_;
  std::vector<Match> matches_;  // One for each column.
  bool was_found_ = false;
};

// True if a currently known column may match `name`.
bool has_column(const Table& table, std::string_view name);

// Throws, with a list of the columns, unless the selector's column exists or may yet appear.
void require_column(const Table& table, ColumnSelector& selector);

// Call after the last row. Throws like `require_column` if no row matched the selector.
void require_found(const Table& table, const ColumnSelector& selector);

// Formats the quoted column names and the table's layout hint, for error messages.
std::string list_columns(const Table& table);

// Appends `part` to `text`, separated by a space if both are non-empty.
void append_with_space(std::string& text, std::string_view part);

// Returns the cell's text, which is empty for binary data and for an empty list or object. For any
// other list or object, throws an error that includes `location`, `column` and `layout_hint`.
std::string_view get_cell_text(const Cell& cell, std::string_view location, std::string_view column,
                               std::string_view layout_hint);

// Returns the only non-empty cell, or an empty one. Throws if repeated columns have different
// values.
Cell get_single_cell(std::span<const Cell> cells, std::string_view location,
                     std::string_view column);

}  // namespace forevec
