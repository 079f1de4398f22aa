#include "search/staging_table.h"

#include "base/digest.h"
#include "base/fail.h"
#include "ffi/utf8.h"
#include "search/documents.h"
#include "search/format.h"
#include "search/passages.h"

namespace forevec::search {

RowDigests compute_row_digests(std::int64_t row_id, const IndexRow& row) {
  const std::string text = row.format ? parse_document(row).text : row.text;
  const std::string text_digest = compute_digest(text);
  std::string digests = text_digest;
  for (const auto& [name, value] : row.columns)
    digests += compute_digest(name) + compute_digest(value);
  return {row_id,
          row.id,
          text_digest,
          compute_digest(digests),
          split_evenly(text, 1).empty(),
          compute_markup_digest(row)};
}

StagingTable::StagingTable() {
  database_.execute(R"sql(
      PRAGMA journal_mode = OFF;
      BEGIN;
      CREATE TABLE rows(
        number INTEGER PRIMARY KEY, source, id, text_digest, content_digest, is_blank, location,
        text, format, markup_digest);
      CREATE INDEX rows_by_source ON rows(source);
      CREATE INDEX rows_by_id ON rows(id, source);
      CREATE TABLE cells(row, name, value, PRIMARY KEY(row, name)) WITHOUT ROWID)sql");
}

void StagingTable::add_row(std::size_t source_index, const IndexRow& row,
                           const std::string& location) {
  const InputSource& source = sources[source_index];
  constexpr std::size_t max_text_size = std::size_t{16} << 20;  // Same limit as for a table row.
  if (row.text.size() > max_text_size) {
    fail("{} has more than {} MiB of text: split it", location, max_text_size >> 20);
  }
  for (const std::string* text : {&row.id, &row.text, &source.record.name}) {
    require_utf8(*text, location);
  }

  RowDigests digests = compute_row_digests(row_count_, row);
  if (row.id.empty() && source.kind != InputSource::Kind::file) {
    digests.id = digests.content_digest.substr(0, 16);
  }
  if (!digests.id.empty()) {
    Statement previous_row = database_.select(
        "SELECT location FROM rows WHERE id = ? AND source = ?", digests.id, source_index);
    if (previous_row.step()) {
      if (row.id.empty()) return;  // An identical row.
      fail("{} and {} have the same id, {:?}: make the ids differ, or choose another --id-column",
           previous_row.get_text(0), location, row.id);
    }
  }
  database_.run("INSERT INTO rows VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", row_count_, source_index,
                digests.id, digests.text_digest, digests.content_digest, digests.is_blank, location,
                row.text, row.format ? static_cast<int>(*row.format) : -1, digests.markup_digest);
  for (const auto& [name, value] : row.columns) {
    for (const std::string* text : {&name, &value}) require_utf8(*text, location);
    database_.run("INSERT INTO cells VALUES (?, ?, ?)", row_count_, name, value);
  }
  ++row_count_;
}

StagedRow StagingTable::read_row(std::int64_t index) {
  Statement row = database_.select(
      "SELECT id, text, source, location, format FROM rows WHERE number = ?", index);
  row.step();
  std::optional<DocumentFormat> format;
  if (row.get_integer(4) >= 0) format = static_cast<DocumentFormat>(row.get_integer(4));
  return {{row.get_text(0), row.get_text(1), sources[row.get_integer(2)].record.name,
           read_columns(database_, index), format},
          row.get_text(3)};
}

std::vector<RowDigests> StagingTable::read_digests(std::size_t source_index) {
  Statement rows = database_.select(R"sql(
      SELECT number, id, text_digest, content_digest, is_blank, markup_digest FROM rows
      WHERE source = ? ORDER BY number)sql",
                                    source_index);
  std::vector<RowDigests> digests;
  while (rows.step()) {
    digests.emplace_back(rows.get_integer(0), rows.get_text(1), rows.get_text(2), rows.get_text(3),
                         rows.get_integer(4) != 0, rows.get_text(5));
  }
  return digests;
}

}  // namespace forevec::search
