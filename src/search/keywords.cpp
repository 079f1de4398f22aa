#include "search/keywords.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <ranges>
#include <unordered_map>
#include <utility>

#include "search/parallel.h"

namespace forevec::search {
namespace {

using Posting = KeywordBlock::Posting;

constexpr std::size_t max_query_words = 1024;
constexpr std::size_t min_parallel_blocks = 64;
constexpr double bm25_k1 = 1.2;
constexpr double bm25_b = 0.75;

// The IDF has a positive lower bound, since it is negative for a term that most documents have.
double compute_term_weight(double document_count, double document_frequency, int query_frequency) {
  const double idf =
      std::log((document_count - document_frequency + 0.5) / (document_frequency + 0.5));
  return (idf > 0 ? idf : 1e-6) * (bm25_k1 + 1) * query_frequency;
}

double compute_length_norm(double length, double inverse_mean_length) {
  return bm25_k1 * (1 - bm25_b + bm25_b * length * inverse_mean_length);
}

double compute_inverse_mean(double total, double count) { return count / std::max(total, 1.0); }

}  // namespace

QueryTerms extract_query_terms(std::string_view query) {
  QueryTerms terms;
  for (const Term term : extract_terms(query) | std::views::take(max_query_words)) ++terms[term];
  return terms;
}

KeywordIndex::KeywordIndex(BlockList blocks, std::int64_t row_count, int thread_count)
    : blocks_(std::move(blocks)),
      row_count_(row_count),
      thread_count_(blocks_.size() < min_parallel_blocks ? 1 : thread_count) {
  std::unordered_map<std::int64_t, std::uint32_t> split_rows;  // Row id to first index.
  for (const auto& block : blocks_) {
    for (const KeywordBlock::Slot& slot : block->slots) {
      first_indices_.push_back(row_ids_.size());
      row_ids_.push_back(slot.row_id);
      if (slot.row_id == 0) continue;
      ++passage_count_;
      total_passage_length_ += slot.passage_length;
      total_row_length_ += std::max(0, slot.row_length);
      if (slot.row_length < 0) split_rows.try_emplace(slot.row_id);
    }
  }
  for (std::size_t index = 0; index < row_ids_.size(); ++index) {
    const bool is_first =
        blocks_[index / slots_per_block]->slots[index % slots_per_block].row_length >= 0;
    if (is_first && split_rows.contains(row_ids_[index])) split_rows[row_ids_[index]] = index;
  }
  for (std::size_t index = 0; index < row_ids_.size(); ++index) {
    const auto split_row = split_rows.find(row_ids_[index]);
    if (split_row != split_rows.end()) first_indices_[index] = split_row->second;
  }
}

std::vector<double> KeywordIndex::compute_scores(const QueryTerms& query,
                                                 Granularity granularity) const {
  const bool by_row = granularity == Granularity::row;
  const auto get_frequency = [by_row](const Posting& posting) -> int {
    return by_row ? posting.row_frequency : posting.passage_frequency;
  };

  struct Lookup {
    std::span<const Posting> postings;
    std::int64_t document_frequency = 0;
  };
  const std::size_t term_count = query.size();
  std::vector<Lookup> lookups(blocks_.size() * term_count);
  run_in_parallel(thread_count_, blocks_.size(), [&](int block) {
    const auto block_lookups = std::span(lookups).subspan(block * term_count, term_count);
    // The first loop has few branches, so that the cache misses of several terms overlap.
    for (std::size_t index = 0; const Term term : query | std::views::keys) {
      const auto postings = block_lookups[index++].postings = blocks_[block]->find_postings(term);
      __builtin_prefetch(postings.data());
    }
    for (auto& [postings, document_frequency] : block_lookups) {
      for (const Posting& posting : postings) document_frequency += get_frequency(posting) > 0;
    }
  });

  const auto document_count = static_cast<double>(by_row ? row_count_ : passage_count_);
  std::vector<double> weights;
  for (const int query_frequency : query | std::views::values) {
    std::int64_t document_frequency = 0;
    for (std::size_t index = weights.size(); index < lookups.size(); index += term_count) {
      document_frequency += lookups[index].document_frequency;
    }
    weights.push_back(compute_term_weight(document_count, document_frequency, query_frequency));
  }

  const double inverse_mean_length =
      compute_inverse_mean(by_row ? total_row_length_ : total_passage_length_, document_count);
  std::vector<double> scores(row_ids_.size());
  run_in_parallel(thread_count_, blocks_.size(), [&](int block) {
    const auto block_lookups = std::span(lookups).subspan(block * term_count, term_count);
    for (const Lookup& lookup : block_lookups) __builtin_prefetch(lookup.postings.data());
    std::array<double, slots_per_block> norms;
    for (std::size_t index = 0; const KeywordBlock::Slot& slot : blocks_[block]->slots) {
      const int length = by_row ? std::max(0, slot.row_length) : slot.passage_length;
      norms[index++] = compute_length_norm(length, inverse_mean_length);
    }
    double* block_scores = &scores[std::size_t{slots_per_block} * block];
    for (const auto [lookup, weight] : std::views::zip(block_lookups, std::as_const(weights))) {
      for (const Posting& posting : lookup.postings) {
        const double frequency = get_frequency(posting);
        block_scores[posting.slot] += weight * frequency / (frequency + norms[posting.slot]);
      }
    }
  });
  return scores;
}

std::vector<double> KeywordIndex::compute_local_scores(const QueryTerms& query,
                                                       std::span<const std::size_t> indices) const {
  const auto get_length = [&](std::size_t index) {
    return blocks_[index / slots_per_block]->slots[index % slots_per_block].passage_length;
  };
  double total_length = 0;
  for (const std::size_t index : indices) total_length += get_length(index);
  const double inverse_mean_length = compute_inverse_mean(total_length, indices.size());

  std::vector<double> scores(indices.size());
  for (const auto& [term, query_frequency] : query) {
    std::vector<double> frequencies;
    for (const std::size_t index : indices) {
      const auto postings = blocks_[index / slots_per_block]->find_postings(term);
      const auto slot = static_cast<std::uint8_t>(index % slots_per_block);
      const auto posting = std::ranges::lower_bound(postings, slot, {}, &Posting::slot);
      const bool has_term = posting != postings.end() && posting->slot == slot;
      frequencies.push_back(has_term ? posting->passage_frequency : 0);
    }
    const double weight = compute_term_weight(
        indices.size(), std::ssize(indices) - std::ranges::count(frequencies, 0), query_frequency);
    for (auto [score, frequency, index] : std::views::zip(scores, frequencies, indices)) {
      const double norm = compute_length_norm(get_length(index), inverse_mean_length);
      score += weight * frequency / (frequency + norm);
    }
  }
  return scores;
}

}  // namespace forevec::search
