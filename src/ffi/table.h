#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace forevec {

enum class Format : std::uint8_t { lines, csv, tsv, unquoted_tsv, json, parquet, xlsx };

// The attributes that change when a file is written or replaced.
struct FileVersion {
  std::uint64_t inode = 0;
  std::int64_t size = 0;
  std::int64_t modified_nanoseconds = 0;

  bool operator==(const FileVersion&) const = default;
};

// A file of rows. The path "-" is standard input.
struct Source {
  std::filesystem::path path;
  Format format = Format::lines;
  bool is_format_assumed = false;  // Neither an extension nor an option specified it.
  bool is_document = false;        // The entire file is one text.
  bool is_in_directory = false;    // If true, errors suggest --exclude.
  // If true, errors do not suggest --encoding, which applies to all files.
  bool is_one_of_several = false;
  std::optional<FileVersion> version;  // Recorded by `find_sources`. Unset for a pipe.

  [[nodiscard]] std::string name() const;

  // Returns a location such as "tickets.csv: line 7", for messages.
  [[nodiscard]] std::string format_location(std::uint64_t row_number) const;

  // Returns the file's current version, or nullopt if it is not a regular file.
  [[nodiscard]] std::optional<FileVersion> read_version() const;

  // Throws if the file is no longer at `version`.
  void require_unchanged() const;
};

struct TableOptions {
  std::string encoding = "utf-8";  // A BOM overrides it.
  std::string sheet;               // Empty selects the sheet automatically.
  bool no_header = false;          // Unnamed columns are named 1, 2, ...
};

struct Cell {
  enum class Kind : std::uint8_t {
    value,   // A string or a number, verbatim. Null, NaN and Excel errors are empty.
    nested,  // A list or an object, as JSON text.
    binary,  // Bytes that are not UTF-8, in hexadecimal.
  };
  // The value's type in a workbook or a Parquet file. A literal is a number, a Boolean or null.
  enum class Type : std::uint8_t { text, literal, datetime };

  std::string text;
  Kind kind = Kind::value;
  bool is_unquoted = false;  // Written to JSON without quotes, or as null if empty.
  std::size_t column = 0;    // An index into `Table::columns`.
  Type type = Type::text;
};

struct Row {
  std::uint64_t number = 0;  // The line or row number in the file, from 1.
  std::vector<Cell> cells;   // Sparse: a key that a JSON row lacks has no cell.
};

// Streams the rows of a source in any format, skipping blank lines and blank spreadsheet rows.
// Every error is an InputError that names the source and, if applicable, the row. It is an error if
// the file changes before its last row is read.
class Table {
 public:
  // `expected_column` is the caller's main column. It distinguishes the header from a title above
  // it, and as a dotted path it locates the list of rows inside a JSON object.
  Table(Source source, const TableOptions& options, std::string_view expected_column);
  Table(const Table&) = delete;
  Table& operator=(const Table&) = delete;
  ~Table();

  [[nodiscard]] const Source& source() const { return source_; }

  // Empty if the file is empty. Names may repeat. `read_row` appends the columns that it discovers.
  [[nodiscard]] const std::vector<std::string>& columns() const { return columns_; }

  // False while a later JSON row may have a new key.
  [[nodiscard]] bool has_all_keys() const;

  // Whether rows above the header were skipped.
  [[nodiscard]] bool has_title() const;

  // The name of the sheet being read, as stored in the workbook. Empty for other formats.
  [[nodiscard]] std::string get_sheet_name() const;

  // The path of the JSON list that holds the rows, such as "tickets.". Usually empty.
  [[nodiscard]] std::string get_row_path() const;

  // Returns a hint about the file's layout, for column error messages. May be empty.
  [[nodiscard]] std::string get_layout_hint() const;

  // Omits the cells of all other currently known columns. Call it before `read_row`.
  void select_columns(const std::vector<std::size_t>& columns);

  // Returns false after the last row.
  bool read_row(Row& row);

 private:
  struct Reader;

  template <class Function>
  auto call_reader(const Function& function) const;
  void append_new_columns();

  Source source_;
  std::string name_;
  std::unique_ptr<Reader> reader_;
  std::vector<std::string> columns_;
};

// Returns the values at a dotted `path` in a nested cell. In a list, "0" is the first item and "*"
// is each item; any other name yields the list itself.
std::vector<Cell> extract_path(const Cell& cell, std::string_view path);

// Returns the comparison key of a column name: trimmed, and in Unicode lower case.
std::string fold_column_name(std::string_view name);

// Replaces invalid UTF-8 in `text` with U+FFFD.
std::string repair_utf8(std::string_view text);

}  // namespace forevec
