#include "search/index_writer.h"

#include <algorithm>
#include <filesystem>
#include <ranges>

#include "base/digest.h"
#include "search/migration.h"

namespace forevec::search {
namespace {

constexpr std::size_t removal_batch_size = 4096;

// SQLite truncates the file after a commit, so a kill in between leaves removed texts past its last
// page. The caller holds the write lock.
void truncate_after_last_page(Database& database) {
  const std::uintmax_t size =
      *database.select_integer("PRAGMA page_count") * *database.select_integer("PRAGMA page_size");
  if (std::filesystem::file_size(database.name()) > size) {
    std::filesystem::resize_file(database.name(), size);
  }
}

}  // namespace

IndexWriter::IndexWriter(Database& database)
    : database_(database),
      transaction_(database, Transaction::Kind::write),
      aspects_(read_aspects(database)),
      keywords_(database) {
  database.execute("PRAGMA secure_delete = ON");  // Overwrites deleted text in the file.
  // Spilling a dirty page would block readers until the commit.
  database.execute("PRAGMA cache_spill = 20000");
  truncate_after_last_page(database);
  migrate_index(database);
  for (const Aspect& aspect : aspects_) {
    block_stores_.try_emplace(aspect.id, database, aspect.id, aspect.dimensions);
  }
}

// Rows with adjacent ids share their blocks.
void IndexWriter::remove_rows(std::vector<std::int64_t> row_ids) {
  std::ranges::sort(row_ids);
  for (const std::int64_t row_id : row_ids) {
    for (const std::int64_t slot :
         collect_integers(database_.select("SELECT slot FROM passages WHERE row = ?", row_id))) {
      if (slot < 0) database_.throw_corruption_error();
      keywords_.clear_slot(slot);
      for (auto& [aspect, blocks] : block_stores_) blocks.clear_slot(slot);
      database_.run("DELETE FROM passages WHERE slot = ?", slot);
      database_.run("INSERT INTO free_slots VALUES (?)", slot);
    }
    database_.run("DELETE FROM cells WHERE row = ?", row_id);
    database_.run("DELETE FROM documents WHERE row = ?", row_id);
    database_.run("DELETE FROM rows WHERE number = ?", row_id);
  }
}

void IndexWriter::insert_row(StoredRow stored_row, const TextVectors& vectors,
                             const std::string& markup_digest) {
  const IndexRow& row = stored_row.row;
  database_.run("INSERT INTO rows(source, id, digest, text) VALUES (?, ?, ?, ?)", row.source,
                row.id, compute_digest(row.text), row.text);
  const std::int64_t row_id = database_.get_last_insert_rowid();
  if (!markup_digest.empty()) {
    database_.run("INSERT INTO documents VALUES (?, ?)", row_id, markup_digest);
  }
  for (const auto& [name, value] : row.columns) {
    database_.run("INSERT INTO cells VALUES (?, ?, ?)", row_id, name, value);
  }
  stored_row.slots.clear();
  for (std::size_t index = 0; index < stored_row.passages.size(); ++index) {
    const std::int64_t slot = stored_row.slots.emplace_back(allocate_slot());
    const auto& [bytes, heading, start_line, end_line] = stored_row.passages[index];
    database_.run("INSERT INTO passages VALUES (?, ?, ?, ?, ?, ?, ?, ?)", slot, row_id, bytes.begin,
                  bytes.end, compute_digest(stored_row.get_text_with_heading(index)), heading,
                  start_line, end_line);
    for (std::size_t aspect_index = 0; aspect_index < aspects_.size(); ++aspect_index) {
      set_vector(aspects_[aspect_index], slot, row_id, vectors[index][aspect_index]);
    }
  }
  keywords_.add_row(row_id, stored_row);
}

std::int64_t IndexWriter::allocate_slot() {
  const auto free_slot =
      database_.select_integer("SELECT slot FROM free_slots ORDER BY slot LIMIT 1");
  if (!free_slot)
    return *database_.select_integer("SELECT coalesce(max(slot) + 1, 0) FROM passages");
  database_.run("DELETE FROM free_slots WHERE slot = ?", *free_slot);
  return *free_slot;
}

void IndexWriter::commit() {
  for (auto& [aspect, blocks] : block_stores_) blocks.flush();
  keywords_.flush();
  // A counter would repeat when another index replaces the file.
  database_.run("UPDATE settings SET revision = hex(randomblob(16))");
  transaction_.commit();
}

void remove_in_batches(Database& database, std::vector<std::int64_t> row_ids) {
  std::ranges::sort(row_ids);
  for (const auto batch : row_ids | std::views::chunk(removal_batch_size)) {
    IndexWriter writer(database);
    writer.remove_rows({batch.begin(), batch.end()});
    writer.commit();
  }
}

}  // namespace forevec::search
