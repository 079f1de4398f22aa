#include "search/blocks.h"

#include <algorithm>
#include <bit>

#include "base/digest.h"

namespace forevec::search {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr std::size_t max_dirty_blocks = 64;

std::string compute_block_digest(const Block& block) {
  return compute_digest(compute_digest(view_as_bytes(block.row_ids)) +
                        compute_digest(view_as_bytes(block.vectors)));
}

}  // namespace

std::map<std::int64_t, std::string> BlockStore::list_digests() const {
  Statement statement =
      database_.select("SELECT position, digest FROM blocks WHERE aspect = ?", aspect_id_);
  std::map<std::int64_t, std::string> digests;
  while (statement.step()) digests.emplace(statement.get_integer(0), statement.get_text(1));
  return digests;
}

Block BlockStore::read_block(std::int64_t block_index) const {
  Statement statement =
      database_.select("SELECT digest, rows, vectors FROM blocks WHERE aspect = ? AND position = ?",
                       aspect_id_, block_index);
  if (!statement.step()) return {};
  Block block{statement.read_array<std::int64_t>(1), statement.read_array<Half>(2)};
  if (block.row_ids.size() > slots_per_block ||
      block.vectors.size() != block.row_ids.size() * dimensions_ ||
      compute_block_digest(block) != statement.get_text(0)) {
    database_.throw_corruption_error();
  }
  return block;
}

std::vector<float> BlockStore::read_vector(std::int64_t slot, std::int64_t row_id) {
  const auto [entry, is_new] = verified_row_ids_.try_emplace(slot / slots_per_block);
  std::vector<std::int64_t>& row_ids = entry->second;
  if (is_new) row_ids = read_block(entry->first).row_ids;
  const std::size_t index = slot % slots_per_block;
  if (index >= row_ids.size() || row_ids[index] != row_id) database_.throw_corruption_error();
  const std::vector<Half> vector = read_unverified_vector(slot);
  return {vector.begin(), vector.end()};
}

std::vector<Half> BlockStore::read_unverified_vector(std::int64_t slot) const {
  const auto block_rowid =
      database_.select_integer("SELECT rowid FROM blocks WHERE aspect = ? AND position = ?",
                               aspect_id_, slot / slots_per_block);
  if (!block_rowid) database_.throw_corruption_error();
  std::vector<Half> vector(dimensions_);
  const auto bytes = std::as_writable_bytes(std::span(vector));
  database_.read_blob("blocks", "vectors", *block_rowid,
                      static_cast<int>(slot % slots_per_block * bytes.size()), bytes);
  return vector;
}

void BlockStore::set_vector(std::int64_t slot, std::int64_t row_id, std::span<const float> vector) {
  const std::int64_t block_index = slot / slots_per_block;
  if (!dirty_blocks_.contains(block_index)) {
    if (dirty_blocks_.size() == max_dirty_blocks) flush();
    dirty_blocks_.emplace(block_index, read_block(block_index));
  }
  Block& block = dirty_blocks_.at(block_index);
  const std::size_t index = slot % slots_per_block;
  block.row_ids.resize(std::max(block.row_ids.size(), index + 1));
  block.vectors.resize(block.row_ids.size() * dimensions_);
  block.row_ids[index] = row_id;
  std::ranges::transform(vector, &block.vectors[index * dimensions_],
                         [](float value) { return static_cast<Half>(value); });
}

void BlockStore::flush() {
  for (auto& [block_index, block] : dirty_blocks_) {
    while (!block.row_ids.empty() && block.row_ids.back() == 0) block.row_ids.pop_back();
    block.vectors.resize(block.row_ids.size() * dimensions_);
    database_.run("DELETE FROM blocks WHERE aspect = ? AND position = ?", aspect_id_, block_index);
    if (block.row_ids.empty()) continue;
    database_.run("INSERT INTO blocks VALUES (?, ?, ?, ?, ?)", aspect_id_, block_index,
                  compute_block_digest(block), view_as_bytes(block.row_ids),
                  view_as_bytes(block.vectors));
  }
  dirty_blocks_.clear();
}

}  // namespace forevec::search
