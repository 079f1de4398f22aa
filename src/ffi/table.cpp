#include "ffi/table.h"

#include <fmt/format.h>
#include <forevec-bridge/src/table.rs.h>
#include <sys/stat.h>

#include <utility>

#include "ffi/call.h"

namespace forevec {
namespace {

rust::String to_rust_string(std::string_view text) {
  return rust::String::lossy(std::string(text));
}

// The enumerations here and in table.rs list their values in the same order.
Cell convert_cell(const ffi::Cell& cell) {
  return {std::string(cell.text), static_cast<Cell::Kind>(cell.kind), cell.is_unquoted, cell.column,
          static_cast<Cell::Type>(cell.value_type)};
}

}  // namespace

std::string Source::name() const { return path == "-" ? "standard input" : path.string(); }

std::string Source::format_location(std::uint64_t row_number) const {
  const bool has_lines = format != Format::parquet && format != Format::xlsx;
  return fmt::format("{}: {} {}", name(), has_lines ? "line" : "row", row_number);
}

std::optional<FileVersion> Source::read_version() const {
  struct stat status{};
  if (stat(path == "-" ? "/dev/stdin" : path.c_str(), &status) != 0 || !S_ISREG(status.st_mode)) {
    return std::nullopt;
  }
  return FileVersion{status.st_ino, status.st_size,
                     (status.st_mtim.tv_sec * 1'000'000'000) + status.st_mtim.tv_nsec};
}

void Source::require_unchanged() const {
  if (version && version != read_version()) {
    fail("{} changed while it was in use; run the command again when nothing writes to it", name());
  }
}

struct Table::Reader {
  rust::Box<ffi::Table> table;
  ffi::Row row{};
};

// A concurrent write can cause a parse error, so a changed file version is reported instead.
template <class Function>
auto Table::call_reader(const Function& function) const try {
  return call_rust(name_, function);
} catch (const InputError&) {
  source_.require_unchanged();
  throw;
}

Table::Table(Source source, const TableOptions& options, std::string_view expected_column)
    : source_(std::move(source)), name_(source_.name()) {
  if (!source_.version) source_.version = source_.read_version();
  const ffi::TableOptions rust_options{.format = static_cast<ffi::Format>(source_.format),
                                       .encoding = to_rust_string(options.encoding),
                                       .sheet = to_rust_string(options.sheet),
                                       .has_header = !options.no_header,
                                       .expected_column = to_rust_string(expected_column),
                                       .is_only_file = !source_.is_one_of_several};
  reader_ = std::make_unique<Reader>(Reader{call_reader(
      [&] { return ffi::open_table(to_rust_bytes(source_.path.native()), rust_options); })});
  source_.require_unchanged();
  append_new_columns();
}

Table::~Table() = default;

bool Table::has_all_keys() const { return !reader_->table->layout().has_unread_keys; }

bool Table::has_title() const { return reader_->table->layout().has_title; }

std::string Table::get_sheet_name() const { return std::string(reader_->table->layout().sheet); }

std::string Table::get_row_path() const { return std::string(reader_->table->layout().row_path); }

std::string Table::get_layout_hint() const { return std::string(reader_->table->layout().hint); }

void Table::select_columns(const std::vector<std::size_t>& columns) {
  call_reader([&] { reader_->table->select_columns({columns.data(), columns.size()}); });
}

bool Table::read_row(Row& row) {
  if (!call_reader([&] { return reader_->table->next_row(reader_->row); })) {
    source_.require_unchanged();
    return false;
  }
  append_new_columns();
  row.number = reader_->row.number;
  row.cells.clear();
  row.cells.reserve(reader_->row.cells.size());
  for (const ffi::Cell& cell : reader_->row.cells) row.cells.push_back(convert_cell(cell));
  return true;
}

void Table::append_new_columns() {
  const rust::Slice<const rust::String> names = reader_->table->columns();
  while (columns_.size() < names.size()) columns_.emplace_back(names[columns_.size()]);
}

std::vector<Cell> extract_path(const Cell& cell, std::string_view path) {
  std::vector<Cell> values;
  const auto extract_values = [&] { return ffi::extract_path(cell.text, to_rust_string(path)); };
  for (const ffi::Cell& value : call_rust(path, extract_values)) {
    values.emplace_back(convert_cell(value)).column = cell.column;
  }
  return values;
}

std::string fold_column_name(std::string_view name) {
  return std::string(ffi::fold_column_name(to_rust_string(name)));
}

std::string repair_utf8(std::string_view text) { return std::string(to_rust_string(text)); }

}  // namespace forevec
