#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <vector>

#include "search/blocks.h"
#include "search/format.h"
#include "search/index_model.h"
#include "search/keyword_store.h"

namespace forevec::search {

// A write transaction that keeps the index's tables consistent. `commit` applies all changes
// atomically.
class IndexWriter {
 public:
  // Migrates an index of an earlier format.
  explicit IndexWriter(Database& database);

  // Constant for the lifetime of the transaction.
  [[nodiscard]] const std::vector<Aspect>& aspects() const { return aspects_; }

  // Skips the rows that another writer has removed.
  void remove_rows(std::vector<std::int64_t> row_ids);

  // `vectors` has each passage's in every aspect. No row may have this source and id. Ignores
  // `stored_row.slots`. `markup_digest` is empty unless the row is a document.
  void insert_row(StoredRow stored_row, const TextVectors& vectors,
                  const std::string& markup_digest = "");

  // Backfills the vector of a row that predates `aspect`.
  void set_vector(const Aspect& aspect, std::int64_t slot, std::int64_t row_id,
                  std::span<const float> vector) {
    block_stores_.at(aspect.id).set_vector(slot, row_id, vector);
  }

  void commit();

 private:
  std::int64_t allocate_slot();

  Database& database_;
  Transaction transaction_;
  std::vector<Aspect> aspects_;
  std::map<std::int64_t, BlockStore> block_stores_;
  KeywordWriter keywords_;
};

// Removes rows in short transactions, so that searches continue.
void remove_in_batches(Database& database, std::vector<std::int64_t> row_ids);

}  // namespace forevec::search
