#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/fail.h"
#include "datasets/task.h"
#include "ffi/table.h"
#include "math/random.h"

namespace forevec {

// The files of one table, which may be sharded.
using TableFiles = std::vector<Source>;

// Finds `NAME.EXTENSION` or `NAME-00000-of-00002.EXTENSION` in `directory` or its `data` or `NAME`
// subdirectory. Returns an empty list if there is none.
TableFiles find_table(const std::filesystem::path& directory, const std::string& name,
                      const TaskOptions& options);

// Returns `path` if it is a file, else the directory's table for `options.split`, else its table
// `all`.
TableFiles find_split(const std::filesystem::path& path, const TaskOptions& options);

// A table row, keyed by column name. Errors name the file, row and column.
struct Record {
  std::string source_location;
  std::map<std::string, std::vector<Cell>, std::less<>> cells;  // Several per repeated column.
  std::string layout_hint;                                      // Set only in a file's first row.

  // Returns "" if `column` is missing. Repeated columns must have equal values.
  [[nodiscard]] std::string get_text(std::string_view column) const;
  [[nodiscard]] std::string get_required_text(std::string_view column) const;
  [[nodiscard]] std::string join_columns(const std::vector<std::string>& columns) const;
  [[nodiscard]] double get_number(std::string_view column) const;

  // Returns the elements of a list cell, the values of repeated columns, or a single value.
  [[nodiscard]] std::vector<std::string> get_texts(std::string_view column) const;

  // Returns an object cell's members as text, or an empty map for a scalar or missing cell.
  [[nodiscard]] std::map<std::string, std::string> get_members(std::string_view column) const;

 private:
  [[nodiscard]] std::span<const Cell> get_cells(std::string_view column) const;
};

class Records {
 public:
  // `header_column` identifies the header row below any title rows. Default: the text column.
  Records(TableFiles files, const TaskOptions& options, std::string header_column = "");

  [[nodiscard]] const std::string& name() const { return name_; }
  [[nodiscard]] bool has_column_named(std::string_view column) const;
  [[nodiscard]] std::string list_columns() const;

  // Reads all rows and throws if there are none. May be called only once.
  std::vector<Record> read(const std::vector<std::string>& required_columns,
                           const std::vector<std::string>& optional_columns = {});

 private:
  TableFiles files_;
  std::string name_;
  TableOptions options_;
  std::string header_column_;
  std::optional<Table> table_;
  bool is_exhausted_ = false;  // `table_` was read to its end to discover its keys.
};

// Returns the half of `rows` selected by `options.tuning_split`, or all rows if it is unset.
template <class Value>
std::vector<Value> select_tuning_split(std::vector<Value> rows, const TaskOptions& options) {
  constexpr std::size_t min_split_size = 10;
  if (!options.tuning_split) return rows;
  if (rows.size() < 2 * min_split_size) {
    fail("tuning needs {} or more rows or queries, half of them for validation, but has only {}",
         2 * min_split_size, rows.size());
  }
  Random().shuffle(rows);
  const auto middle = rows.begin() + (rows.size() / 2);
  if (options.tuning_split == Split::fitting) return {rows.begin(), middle};
  return {middle, rows.end()};
}

template <class Value>
std::vector<Value> sample_rows(std::vector<Value> rows, const TaskOptions& options) {
  return select_tuning_split(Random().sample(std::move(rows), options.limit), options);
}

// Describes the sampled subset of table `name`, for error messages.
std::string describe_sample(const std::string& name, const TaskOptions& options);

}  // namespace forevec
