#include "search/keyword_block.h"

#include <algorithm>
#include <iterator>
#include <limits>
#include <utility>

namespace forevec::search {
namespace {

// Removes the leading run of `term` from `terms`, and returns its length.
template <class Frequency>
Frequency consume_term(std::span<const Term>& terms, Term term) {
  std::size_t count = 0;
  while (count < terms.size() && terms[count] == term) ++count;
  terms = terms.subspan(count);
  return std::min<std::size_t>(count, std::numeric_limits<Frequency>::max());
}

}  // namespace

// Hashes are uniform, so interpolation ends within a few terms of the target. A binary search has
// three times the cache misses, which are the cost of a lookup.
std::span<const KeywordBlock::Posting> KeywordBlock::find_postings(Term term) const {
  if (terms.empty()) return {};
  const auto last_index = static_cast<double>(terms.size() - 1);
  const double terms_per_unit = static_cast<double>(terms.size()) * 0x1p-64;
  const auto interpolate = [&](std::size_t index) {
    const double distance = static_cast<double>(term) - static_cast<double>(terms[index]);
    const double estimate = static_cast<double>(index) + distance * terms_per_unit;
    return static_cast<std::size_t>(std::clamp(estimate, 0.0, last_index));
  };
  std::size_t index = interpolate(
      static_cast<std::size_t>(std::min(static_cast<double>(term) * terms_per_unit, last_index)));
  while (index > 0 && terms[index] > term) --index;
  while (index + 1 < terms.size() && terms[index] < term) ++index;
  return terms[index] == term ? get_postings(index) : std::span<const Posting>();
}

KeywordBlockBuilder::KeywordBlockBuilder(const KeywordBlock& block) : slots_(block.slots) {
  for (std::size_t index = 0; index < block.terms.size(); ++index) {
    for (const KeywordBlock::Posting& posting : block.get_postings(index)) {
      entries_[posting.slot].emplace_back(block.terms[index], posting);
    }
  }
}

void KeywordBlockBuilder::put(int slot, std::int64_t row_id, std::vector<Term> passage_terms,
                              std::optional<std::vector<Term>> row_terms) {
  slots_[slot] = {row_id, static_cast<std::int32_t>(passage_terms.size()),
                  row_terms ? static_cast<std::int32_t>(row_terms->size()) : -1};
  if (!row_terms) row_terms.emplace();
  std::ranges::sort(passage_terms);
  std::ranges::sort(*row_terms);

  entries_[slot].clear();
  std::span<const Term> remaining_passage_terms = passage_terms;
  std::span<const Term> remaining_row_terms = *row_terms;
  while (!remaining_passage_terms.empty() || !remaining_row_terms.empty()) {
    const bool is_passage_next =
        remaining_row_terms.empty() ||
        (!remaining_passage_terms.empty() && remaining_passage_terms[0] < remaining_row_terms[0]);
    const Term term = is_passage_next ? remaining_passage_terms[0] : remaining_row_terms[0];
    entries_[slot].push_back({term,
                              {static_cast<std::uint8_t>(slot),
                               consume_term<std::uint8_t>(remaining_passage_terms, term),
                               consume_term<std::uint16_t>(remaining_row_terms, term)}});
  }
}

void KeywordBlockBuilder::clear_slot(int slot) {
  slots_[slot] = {};
  entries_[slot].clear();
}

KeywordBlock KeywordBlockBuilder::build() const {
  std::vector<Entry> entries;
  for (const std::vector<Entry>& slot_entries : entries_) entries.append_range(slot_entries);
  std::ranges::stable_sort(entries, {}, &Entry::term);

  KeywordBlock block{slots_};
  block.postings.reserve(entries.size());
  for (const auto& [term, posting] : entries) {
    if (block.terms.empty() || block.terms.back() != term) {
      block.terms.push_back(term);
      block.offsets.push_back(0);
    }
    block.postings.push_back(posting);
    block.offsets.back() = block.postings.size();
  }
  return block;
}

}  // namespace forevec::search
