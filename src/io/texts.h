#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "ffi/table.h"
#include "io/columns.h"

namespace forevec {

// The input texts of a job and the options for reading them.
struct TextInput {
  std::vector<std::string> texts;  // From --text.
  std::vector<Source> sources;
  TableOptions table;
  std::vector<std::string> columns;      // Joined by a space. Default: "text", or the only column.
  std::optional<std::string> id_column;  // Default: "id" or "_id", if present.

  // A row without an id gets its 1-based row number. If set, that is prefixed with "SOURCE:".
  bool prefix_ids_with_source = false;

  bool read_all_columns = false;

  bool keeps_blank_lines = false;  // Preserves a document's line numbers.
};

// The source and row of a text.
struct SourceLocation {
  const Source* source = nullptr;  // Points into the TextInput. Null for --text.
  std::uint64_t row_number = 0;    // 0 for a document.

  // For error messages, e.g. "tickets.csv: line 7".
  [[nodiscard]] std::string describe() const;
};

struct Text {
  std::string id;
  std::string text;  // Empty if it is missing, null, NaN, an Excel error or binary.
  SourceLocation source_location;
  std::vector<Cell> cells;  // Filled only with `read_all_columns`. See `Row::cells`.
  bool has_id = false;      // False if `id` is the row's number or the document's path.
};

// Reads a file as one text with LF line endings. Consecutive blank lines are collapsed into one
// unless `keeps_blank_lines` is set.
std::string read_document(const Source& source, const TableOptions& options,
                          bool keeps_blank_lines = false);

// Streams the text and id of each row of each source. A document is one row.
class TextReader {
 public:
  explicit TextReader(const TextInput& input) : input_(input) {}

  std::optional<Text> next();

  // The known columns of the last text's source. That text must have cells. Names may repeat.
  [[nodiscard]] const std::vector<std::string>& columns() const;

  // Indices of the columns used in full for the last text or its id.
  [[nodiscard]] const std::vector<std::size_t>& consumed_columns() const {
    return consumed_columns_;
  }

  // The table of the last text, which must not be from --text or a document.
  [[nodiscard]] const Table& table() const { return *table_; }

 private:
  std::optional<Text> read_next_row();
  void open_table(const Source& source);
  void close_table();
  Text convert_document(const Source& source);
  Text convert_row();
  std::vector<Cell> select_cells(ColumnSelector& selector);

  const TextInput& input_;
  std::size_t inline_text_count_ = 0;
  std::size_t opened_source_count_ = 0;
  std::uint64_t row_count_ = 0;  // The rows read from `table_`.
  std::optional<Table> table_;
  std::string layout_hint_;
  std::vector<ColumnSelector> text_selectors_;
  std::vector<ColumnSelector> id_selectors_;  // In order of precedence.
  bool assumes_only_column_ = false;
  std::vector<std::size_t> consumed_columns_;
  Row row_;
};

}  // namespace forevec
