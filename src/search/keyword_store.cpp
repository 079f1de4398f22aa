#include "search/keyword_store.h"

#include <algorithm>
#include <utility>

#include "base/digest.h"

namespace forevec::search {
namespace {

constexpr std::size_t max_buffered_blocks = 64;

std::string compute_block_digest(const KeywordBlock& block) {
  return compute_digest(
      compute_digest(view_as_bytes(block.slots)) + compute_digest(view_as_bytes(block.terms)) +
      compute_digest(view_as_bytes(block.offsets)) + compute_digest(view_as_bytes(block.postings)));
}

KeywordBlock read_block(Database& database, std::int64_t block_index) {
  Statement statement = database.select(
      "SELECT digest, slots, terms, offsets, postings FROM keyword_blocks WHERE position = ?",
      block_index);
  if (!statement.step()) return {};
  KeywordBlock block{statement.read_array<KeywordBlock::Slot>(1), statement.read_array<Term>(2),
                     statement.read_array<std::uint32_t>(3),
                     statement.read_array<KeywordBlock::Posting>(4)};
  if (block.slots.size() != slots_per_block || block.offsets.size() != block.terms.size() + 1 ||
      !std::ranges::is_sorted(block.offsets) || block.offsets.back() != block.postings.size() ||
      compute_block_digest(block) != statement.get_text(0)) {
    database.throw_corruption_error();
  }
  return block;
}

void write_block(Database& database, std::int64_t block_index, const KeywordBlock& block) {
  database.run("DELETE FROM keyword_blocks WHERE position = ?", block_index);
  if (std::ranges::count(block.slots, 0, &KeywordBlock::Slot::row_id) == slots_per_block) return;
  database.run("INSERT INTO keyword_blocks VALUES (?, ?, ?, ?, ?, ?)", block_index,
               compute_block_digest(block), view_as_bytes(block.slots), view_as_bytes(block.terms),
               view_as_bytes(block.offsets), view_as_bytes(block.postings));
}

void set_passage(KeywordBlockBuilder& builder, std::int64_t row_id, const StoredRow& stored_row,
                 std::size_t passage_index) {
  const std::string text = stored_row.get_text_with_heading(passage_index);
  std::vector<Term> terms = extract_terms(text);
  std::optional<std::vector<Term>> row_terms;
  if (passage_index == 0)
    row_terms = text == stored_row.row.text ? terms : extract_terms(stored_row.row.text);
  builder.put(static_cast<int>(stored_row.slots[passage_index] % slots_per_block), row_id,
              std::move(terms), std::move(row_terms));
}

KeywordBlock compute_block(Database& database, std::int64_t block_index) {
  KeywordBlockBuilder builder;
  Statement rows =
      database.select("SELECT DISTINCT row FROM passages WHERE slot >= ? AND slot < ?",
                      block_index * slots_per_block, (block_index + 1) * slots_per_block);
  while (rows.step()) {
    const StoredRow stored_row = read_row(database, rows.get_integer(0));
    for (std::size_t passage_index = 0; passage_index < stored_row.slots.size(); ++passage_index) {
      if (stored_row.slots[passage_index] / slots_per_block != block_index) continue;
      set_passage(builder, rows.get_integer(0), stored_row, passage_index);
    }
  }
  return builder.build();
}

// The vector blocks of the first aspect cover every passage.
Statement select_vector_blocks(Database& database) {
  return database.select(R"sql(
      SELECT position, digest FROM blocks WHERE aspect = (SELECT min(number) FROM aspects)
      ORDER BY position)sql");
}

}  // namespace

KeywordBlockBuilder& KeywordWriter::get_builder(std::int64_t slot) {
  const std::int64_t block_index = slot / slots_per_block;
  if (!builders_.contains(block_index)) {
    if (builders_.size() == max_buffered_blocks) flush();
    builders_.try_emplace(block_index, read_block(database_, block_index));
  }
  return builders_.at(block_index);
}

void KeywordWriter::add_row(std::int64_t row_id, const StoredRow& stored_row) {
  for (std::size_t passage_index = 0; passage_index < stored_row.slots.size(); ++passage_index) {
    set_passage(get_builder(stored_row.slots[passage_index]), row_id, stored_row, passage_index);
  }
}

void KeywordWriter::clear_slot(std::int64_t slot) {
  get_builder(slot).clear_slot(static_cast<int>(slot % slots_per_block));
}

void KeywordWriter::flush() {
  for (const auto& [block_index, builder] : builders_) {
    write_block(database_, block_index, builder.build());
  }
  builders_.clear();
}

void write_all_keyword_blocks(Database& database) {
  for (const std::int64_t block_index : collect_integers(select_vector_blocks(database))) {
    write_block(database, block_index, compute_block(database, block_index));
  }
}

std::shared_ptr<const KeywordIndex> KeywordCache::get_index(Database& database,
                                                            const std::string& revision) {
  const std::scoped_lock lock(mutex_);
  if (index_ && revision_ == revision) return index_;

  // Format 1 has no keyword blocks, and a search must not write to the file.
  const bool has_stored_blocks = read_format_version(database) > 1;
  Statement statement =
      has_stored_blocks
          ? database.select("SELECT position, digest FROM keyword_blocks ORDER BY position")
          : select_vector_blocks(database);
  decltype(blocks_) blocks;
  KeywordIndex::BlockList block_list;
  while (statement.step()) {
    const auto cached = blocks_.find(statement.get_text(1));
    const auto load_block = has_stored_blocks ? read_block : compute_block;
    block_list.push_back(cached != blocks_.end() ? cached->second
                                                 : std::make_shared<KeywordBlock>(load_block(
                                                       database, statement.get_integer(0))));
    blocks.emplace(statement.get_text(1), block_list.back());
  }
  auto index =
      std::make_shared<KeywordIndex>(std::move(block_list), count_rows(database), thread_count_);
  // Detects a missing block, which no digest covers.
  if (index->get_passage_count() != count_passages(database)) {
    database.throw_corruption_error();
  }
  revision_ = revision;
  blocks_ = std::move(blocks);
  index_ = std::move(index);
  return index_;
}

}  // namespace forevec::search
