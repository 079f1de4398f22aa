#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "search/keyword_block.h"

// Keyword search in memory, by BM25 with the formula and constants of SQLite's FTS5.
namespace forevec::search {

// The unit that BM25 treats as a document.
enum class Granularity : std::uint8_t { row, passage };

// The frequency of each term among the query's first 1,024 words. Nothing in a query is syntax.
using QueryTerms = std::map<Term, int>;
QueryTerms extract_query_terms(std::string_view query);

// A slot's index is its offset in the concatenation of the blocks. Thread-safe.
class KeywordIndex {
 public:
  using BlockList = std::vector<std::shared_ptr<const KeywordBlock>>;

  // `row_count` includes the rows that have no passage.
  KeywordIndex(BlockList blocks, std::int64_t row_count, int thread_count);

  // The row id at each index, or 0.
  [[nodiscard]] std::span<const std::int64_t> get_row_ids() const { return row_ids_; }
  [[nodiscard]] std::int64_t get_passage_count() const { return passage_count_; }

  // For each index, that of the first passage of the same row.
  [[nodiscard]] std::span<const std::uint32_t> get_first_indices() const { return first_indices_; }

  // The score at each index, positive if any term matches. A row's is at its first passage.
  [[nodiscard]] std::vector<double> compute_scores(const QueryTerms& query,
                                                   Granularity granularity) const;

  // The scores of the passages at `indices`, as if they were the entire collection.
  [[nodiscard]] std::vector<double> compute_local_scores(
      const QueryTerms& query, std::span<const std::size_t> indices) const;

 private:
  BlockList blocks_;
  std::int64_t row_count_;
  int thread_count_;
  std::int64_t passage_count_ = 0;
  std::int64_t total_row_length_ = 0;
  std::int64_t total_passage_length_ = 0;
  std::vector<std::int64_t> row_ids_;
  std::vector<std::uint32_t> first_indices_;
};

}  // namespace forevec::search
