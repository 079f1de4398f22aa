#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "search/database.h"

// Vector storage. Each passage has one slot number, shared by all aspects. A block holds one
// aspect's vectors for a range of slots.
namespace forevec::search {

using Half = _Float16;

constexpr int slots_per_block = 256;

// Trailing free slots are not stored.
struct Block {
  std::vector<std::int64_t> row_ids;  // Per slot; 0 if the slot is free.
  std::vector<Half> vectors;          // Zeros in a free slot.
};

// Reads and writes the blocks of one aspect.
class BlockStore {
 public:
  BlockStore(Database& database, std::int64_t aspect_id, int dimensions)
      : database_(database), aspect_id_(aspect_id), dimensions_(dimensions) {}

  [[nodiscard]] std::int64_t aspect_id() const { return aspect_id_; }
  [[nodiscard]] int dimensions() const { return dimensions_; }

  // Returns the content digest of each block, by block index.
  [[nodiscard]] std::map<std::int64_t, std::string> list_digests() const;

  // Throws if the block does not match its digest.
  [[nodiscard]] Block read_block(std::int64_t block_index) const;

  // Throws unless `slot` belongs to `row_id` and its block matches its digest. Each block is
  // verified once, so this object must not outlive the transaction.
  [[nodiscard]] std::vector<float> read_vector(std::int64_t slot, std::int64_t row_id);

  // The caller must verify the vector's checksum.
  [[nodiscard]] std::vector<Half> read_unverified_vector(std::int64_t slot) const;

  [[nodiscard]] Database& get_database() const { return database_; }

  // Buffers the change in memory. Call `flush` before the transaction commits.
  void set_vector(std::int64_t slot, std::int64_t row_id, std::span<const float> vector);
  void clear_slot(std::int64_t slot) { set_vector(slot, 0, std::vector<float>(dimensions_)); }
  void flush();

 private:
  Database& database_;
  std::int64_t aspect_id_;
  int dimensions_;
  std::map<std::int64_t, Block> dirty_blocks_;
  std::map<std::int64_t, std::vector<std::int64_t>> verified_row_ids_;  // By block index.
};

}  // namespace forevec::search
