#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <string>

#include "search/format.h"
#include "search/keywords.h"

// The keyword blocks in an index's file. Every function requires an open transaction.
namespace forevec::search {

// Buffers changes, which need a `flush` before the transaction commits.
class KeywordWriter {
 public:
  explicit KeywordWriter(Database& database) : database_(database) {}

  void add_row(std::int64_t row_id, const StoredRow& stored_row);
  void clear_slot(std::int64_t slot);
  void flush();

 private:
  KeywordBlockBuilder& get_builder(std::int64_t slot);

  Database& database_;
  std::map<std::int64_t, KeywordBlockBuilder> builders_;  // By block index.
};

// Computes every block from the stored texts, and writes it.
void write_all_keyword_blocks(Database& database);

// Caches the keyword blocks, and reloads only changed blocks. Thread-safe.
class KeywordCache {
 public:
  explicit KeywordCache(int thread_count) : thread_count_(thread_count) {}

  // Its indices are those of `LoadedVectors`. `revision` is the result of `read_revision`.
  std::shared_ptr<const KeywordIndex> get_index(Database& database, const std::string& revision);

 private:
  int thread_count_;
  std::mutex mutex_;
  std::string revision_;
  std::map<std::string, std::shared_ptr<const KeywordBlock>> blocks_;  // By digest.
  std::shared_ptr<const KeywordIndex> index_;
};

}  // namespace forevec::search
