#pragma once

#include <vector>

#include "datasets/relevance.h"

// Retrieval metrics, as fractions.
namespace forevec {

// A document's 1-based rank and its score.
struct RankAndScore {
  int rank = 0;
  double score = 0;
};

// One query's ranked results. The metrics match trec_eval and are 0 if no document is relevant.
class Ranking {
 public:
  // Ties go to the higher document index, so indices must follow id order to match trec_eval.
  explicit Ranking(std::vector<Hit> hits);

  // A missing document has rank size + 1 and score 0.
  [[nodiscard]] RankAndScore get_rank_and_score(int document) const;

  [[nodiscard]] double compute_ndcg(const Qrels& qrels, int cutoff) const;
  [[nodiscard]] double compute_recall(const Qrels& qrels, int cutoff) const;
  [[nodiscard]] double compute_reciprocal_rank(const Qrels& qrels) const;
  [[nodiscard]] double compute_average_precision(const Qrels& qrels) const;

 private:
  [[nodiscard]] std::vector<int> get_relevant_ranks(const Qrels& qrels) const;

  std::vector<Hit> hits_;
};

// FollowIR's p-MRR, from the ranks of a document that the changed instruction makes irrelevant.
double compute_p_mrr(int original_rank, int changed_rank);

// InfoSearch's WISE, from the ranks of a gold document. `relevant_count` is the number of documents
// relevant to the original query.
double compute_wise(int original_rank, int instructed_rank, int reversed_rank, int relevant_count);

// Whether a gold document counts towards InfoSearch's SICR.
bool complies_strictly(RankAndScore original, RankAndScore instructed, RankAndScore reversed);

}  // namespace forevec
