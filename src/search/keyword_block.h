#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "search/blocks.h"
#include "search/terms.h"

namespace forevec::search {

// The inverted index of one block's slots. It serves searches of passages and of full rows: the
// slot of a row's first passage also holds the frequencies and the length of the full row.
struct KeywordBlock {
  struct Slot {
    std::int64_t row_id = 0;  // 0 if the slot is free.
    std::int32_t passage_length = 0;
    std::int32_t row_length = -1;  // -1 unless this is the row's first passage.
  };

  // Frequencies are clamped to their type's maximum, far above where BM25 saturates.
  struct Posting {
    std::uint8_t slot = 0;
    std::uint8_t passage_frequency = 0;
    std::uint16_t row_frequency = 0;
  };
  static_assert(slots_per_block == 1 << 8);

  std::vector<Slot> slots = std::vector<Slot>(slots_per_block);
  std::vector<Term> terms;                // Ascending.
  std::vector<std::uint32_t> offsets{0};  // Term i has the postings from offset i to offset i + 1.
  std::vector<Posting> postings;

  [[nodiscard]] std::span<const Posting> get_postings(std::size_t term_index) const {
    return {postings.data() + offsets[term_index], postings.data() + offsets[term_index + 1]};
  }
  [[nodiscard]] std::span<const Posting> find_postings(Term term) const;
};

// Edits a block, slot by slot. `slot` is below `slots_per_block`.
class KeywordBlockBuilder {
 public:
  explicit KeywordBlockBuilder(const KeywordBlock& block = {});

  // `row_terms` is set for the row's first passage only.
  void put(int slot, std::int64_t row_id, std::vector<Term> passage_terms,
           std::optional<std::vector<Term>> row_terms);
  void clear_slot(int slot);

  [[nodiscard]] KeywordBlock build() const;

 private:
  struct Entry {
    Term term;
    KeywordBlock::Posting posting;
  };

  std::vector<KeywordBlock::Slot> slots_;
  std::array<std::vector<Entry>, slots_per_block> entries_;
};

}  // namespace forevec::search
