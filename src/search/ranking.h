#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "search/keywords.h"
#include "search/selection.h"
#include "search/vectors.h"

// Top-k selection of rows or passages. Each function returns them best first, and requires an open
// transaction.
namespace forevec::search {

struct RankingRequest {
  RowFilter filter;
  std::size_t top_k = 0;
  Granularity granularity = Granularity::row;  // A row's candidate is its best passage.
  bool has_encoder_vectors = false;
  int thread_count = 1;
};

// A row's candidate is its first passage.
std::vector<Candidate> rank_by_keywords(const KeywordIndex& keywords, const QueryTerms& terms,
                                        const RankingRequest& request);

// Ranks by the 8-bit vectors of one aspect, and then rescores the best from their 16 bits. A
// direction is a unit vector from the centroid of `LoadedVectors`.
class DenseRanker {
 public:
  DenseRanker(const BlockStore& blocks, const LoadedVectors& vectors, const RankingRequest& request)
      : blocks_(blocks), vectors_(vectors), request_(request) {}

  // By cosine, with one scan for all of the directions.
  [[nodiscard]] std::vector<std::vector<Candidate>> rank_batch(
      std::span<const std::vector<float>> directions) const;

  // By the fusion of cosine and BM25. `cosines` is the result of `LoadedVectors::compute_cosines`.
  [[nodiscard]] std::vector<Candidate> rank_hybrid(std::span<const float> query_direction,
                                                   std::span<const float> cosines,
                                                   const KeywordIndex& keywords,
                                                   const QueryTerms& terms) const;

 private:
  [[nodiscard]] std::vector<float> read_direction(std::size_t index) const;

  // Pseudo-relevance feedback: adds `weight` times their cosine with the best passage to the scores
  // of the top passages.
  void apply_feedback(std::vector<Candidate>& shortlist, double weight) const;

  const BlockStore& blocks_;
  const LoadedVectors& vectors_;
  const RankingRequest& request_;
};

}  // namespace forevec::search
