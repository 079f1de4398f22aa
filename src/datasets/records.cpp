#include "datasets/records.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <utility>

#include "base/fail.h"
#include "base/json.h"
#include "io/columns.h"
#include "io/sources.h"

namespace forevec {
namespace {

namespace fs = std::filesystem;

bool is_shard(const Source& source, const std::string& name) {
  const std::string file = source.path.filename().string();
  return file.starts_with(name + "-0") && file.contains("-of-");
}

bool has_stem(const fs::path& file, const std::string& name) {
  return (file.extension() == ".gz" ? file.stem().stem() : file.stem()) == name;
}

// Returns the column name used to locate the header below any title rows.
std::string find_main_column(const Source& source, const TableOptions& options) {
  const bool has_header = source.format != Format::json && source.format != Format::parquet;
  if (!has_header || !can_read_twice(source)) return "text";
  for (const char* name : {"text", "sentence1", "anchor", "query"}) {
    try {
      if (has_column(Table(source, options, name), name)) return name;
    } catch (const InputError&) {
      continue;  // A workbook in which no single sheet has this name.
    }
  }
  return "text";
}

}  // namespace

TableFiles find_table(const fs::path& directory, const std::string& name,
                      const TaskOptions& options) {
  TableFiles files;
  for (const fs::path& search_directory : {directory, directory / "data", directory / name}) {
    if (!fs::is_directory(search_directory)) continue;
    for (const fs::path& file : fs::directory_iterator(search_directory)) {
      const std::optional<Format> format = detect_format(file);
      if (!format) continue;
      const Source source{file, options.format.value_or(*format)};
      if (has_stem(file, name) || is_shard(source, name)) files.push_back(source);
    }
    if (!files.empty()) break;
  }
  std::ranges::sort(files, {}, &Source::path);
  const auto is_table_shard = [&](const Source& source) { return is_shard(source, name); };
  if (files.size() > 1 && !std::ranges::all_of(files, is_table_shard)) {
    fail("both {} and {} could be the table \"{}\"; move one", files.front().name(),
         files.back().name(), name);
  }
  return files;
}

TableFiles find_split(const fs::path& path, const TaskOptions& options) {
  if (!fs::is_directory(path)) return find_sources({path.string()}, options.format, {});
  const TableFiles files = find_table(path, options.split, options);
  return files.empty() ? find_table(path, "all", options) : files;
}

std::span<const Cell> Record::get_cells(std::string_view column) const {
  const auto iterator = cells.find(column);
  return iterator == cells.end() ? std::span<const Cell>() : iterator->second;
}

std::string Record::get_text(std::string_view column) const {
  const Cell cell = get_single_cell(get_cells(column), source_location, column);
  return std::string(get_cell_text(cell, source_location, column, layout_hint));
}

std::string Record::get_required_text(std::string_view column) const {
  std::string value = get_text(column);
  if (value.empty()) fail("{} has nothing in the column \"{}\"", source_location, column);
  return value;
}

std::string Record::join_columns(const std::vector<std::string>& columns) const {
  std::string joined_text;
  for (const std::string& column : columns) {
    for (const Cell& cell : get_cells(column)) {
      append_with_space(joined_text, get_cell_text(cell, source_location, column, layout_hint));
    }
  }
  return joined_text;
}

double Record::get_number(std::string_view column) const {
  const std::string digits = get_required_text(column);
  char* end = nullptr;
  const double value = std::strtod(digits.c_str(), &end);
  if (*end != '\0' || !std::isfinite(static_cast<float>(value))) {
    fail("{} has \"{:.40}\" in the column \"{}\", where a number is expected", source_location,
         digits, column);
  }
  return value;
}

std::vector<std::string> Record::get_texts(std::string_view column) const {
  std::vector<std::string> values;
  for (const Cell& cell : get_cells(column)) {
    if (cell.kind == Cell::Kind::nested) {
      values.append_range(Json::parse(cell.text, source_location).as_list<std::string>());
    } else if (cell.kind == Cell::Kind::value && !cell.text.empty()) {
      values.push_back(cell.text);
    }
  }
  return values;
}

std::map<std::string, std::string> Record::get_members(std::string_view column) const {
  std::map<std::string, std::string> values;
  const std::span<const Cell> column_cells = get_cells(column);
  if (column_cells.empty() || column_cells[0].kind != Cell::Kind::nested) return values;
  for (const auto& [key, value] :
       Json::parse(get_single_cell(column_cells, source_location, column).text, source_location)
           .members()) {
    if (value.is_list() || value.is_object()) value.reject("must be one value");
    if (value.is_null()) continue;
    values[key] = value.is_string() ? value.as<std::string>() : value.format_excerpt();
  }
  return values;
}

Records::Records(TableFiles files, const TaskOptions& options, std::string header_column)
    : files_(std::move(files)),
      name_(files_.front().name()),
      options_(options.table),
      header_column_(std::move(header_column)) {
  const Source& first_file = files_.front();
  if (header_column_.empty() && !options.columns.empty()) header_column_ = options.columns.front();
  if (header_column_.empty()) header_column_ = find_main_column(first_file, options_);
  table_.emplace(first_file, options_, header_column_);
  if (table_->columns().empty()) fail("{} has no rows", name_);

  // The kind of task depends on the keys of all rows.
  is_exhausted_ = !table_->has_all_keys() && can_read_twice(first_file);
  for (Row row; is_exhausted_ && table_->read_row(row);) continue;
}

bool Records::has_column_named(std::string_view column) const {
  return has_column(*table_, column);
}

std::string Records::list_columns() const { return forevec::list_columns(*table_); }

std::vector<Record> Records::read(const std::vector<std::string>& required_columns,
                                  const std::vector<std::string>& optional_columns) {
  std::vector<Record> records;
  for (const Source& file : files_) {
    if (&file != &files_.front() || is_exhausted_) table_.emplace(file, options_, header_column_);
    std::vector<ColumnSelector> selectors;
    for (const std::string& name : required_columns) {
      require_column(*table_, selectors.emplace_back(*table_, name));
    }
    for (const std::string& name : optional_columns) selectors.emplace_back(*table_, name);
    std::vector<std::size_t> columns;
    for (ColumnSelector& selector : selectors) columns.append_range(selector.find_columns());
    table_->select_columns(columns);

    const std::size_t previous_count = records.size();
    for (Row row; table_->read_row(row);) {
      Record& record = records.emplace_back(Record{file.format_location(row.number)});
      if (records.size() == previous_count + 1) record.layout_hint = table_->get_layout_hint();
      for (ColumnSelector& selector : selectors) {
        std::vector<Cell> cells = selector.select_cells(row.cells);
        if (!cells.empty()) record.cells[selector.name()] = std::move(cells);
      }
    }
    if (records.size() == previous_count) continue;
    for (const ColumnSelector& selector : std::span(selectors).first(required_columns.size())) {
      require_found(*table_, selector);
    }
  }
  if (records.empty()) fail("{} has no rows", name_);
  return records;
}

std::string describe_sample(const std::string& name, const TaskOptions& options) {
  if (options.tuning_split) return "a random half of " + name;
  return options.limit == TaskOptions().limit ? name : name + ", as --limit samples it,";
}

}  // namespace forevec
