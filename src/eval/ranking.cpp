#include "eval/ranking.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <tuple>
#include <utility>

namespace forevec {

Ranking::Ranking(std::vector<Hit> hits) : hits_(std::move(hits)) {
  std::ranges::sort(hits_, [](const Hit& left, const Hit& right) {
    return std::tie(left.score, left.document_index) > std::tie(right.score, right.document_index);
  });
}

RankAndScore Ranking::get_rank_and_score(int document) const {
  const auto hit = std::ranges::find(hits_, document, &Hit::document_index);
  return {static_cast<int>(hit - hits_.begin()) + 1, hit == hits_.end() ? 0 : hit->score};
}

std::vector<int> Ranking::get_relevant_ranks(const Qrels& qrels) const {
  std::vector<int> ranks;
  for (int rank = 1; rank <= std::ssize(hits_); ++rank) {
    if (qrels.contains(hits_[rank - 1].document_index)) ranks.push_back(rank);
  }
  return ranks;
}

double Ranking::compute_ndcg(const Qrels& qrels, int cutoff) const {
  if (qrels.empty()) return 0;
  const auto discount_gain = [&](double gain, int rank) {
    return rank <= cutoff ? gain / std::log2(rank + 1) : 0;
  };
  double dcg = 0;
  for (const int rank : get_relevant_ranks(qrels)) {
    dcg += discount_gain(qrels.at(hits_[rank - 1].document_index), rank);
  }

  std::vector<double> gains;
  for (const auto& [document, gain] : qrels) gains.push_back(gain);
  std::ranges::sort(gains, std::greater());
  double ideal_dcg = 0;
  for (int rank = 1; rank <= std::ssize(gains); ++rank)
    ideal_dcg += discount_gain(gains[rank - 1], rank);
  return dcg / ideal_dcg;
}

double Ranking::compute_recall(const Qrels& qrels, int cutoff) const {
  if (qrels.empty()) return 0;
  const std::vector<int> ranks = get_relevant_ranks(qrels);
  const double retrieved_count = std::ranges::upper_bound(ranks, cutoff) - ranks.begin();
  return retrieved_count / qrels.size();
}

double Ranking::compute_reciprocal_rank(const Qrels& qrels) const {
  const std::vector<int> ranks = get_relevant_ranks(qrels);
  return ranks.empty() ? 0 : 1.0 / ranks.front();
}

double Ranking::compute_average_precision(const Qrels& qrels) const {
  double retrieved_count = 0;
  double sum = 0;
  for (const int rank : get_relevant_ranks(qrels)) sum += ++retrieved_count / rank / qrels.size();
  return sum;
}

double compute_p_mrr(int original_rank, int changed_rank) {
  return static_cast<double>(changed_rank - original_rank) / std::max(original_rank, changed_rank);
}

double compute_wise(int original_rank, int instructed_rank, int reversed_rank, int relevant_count) {
  constexpr int cutoff = 20;
  if (instructed_rank <= original_rank && original_rank < reversed_rank) {
    if (original_rank < relevant_count && instructed_rank == 1) return 1;
    if (original_rank > cutoff) return 0.01;
    return (1 - std::sqrt(original_rank - instructed_rank) / cutoff) / std::sqrt(instructed_rank);
  }
  if (reversed_rank < original_rank && original_rank < instructed_rank) return -1;
  if (original_rank <= instructed_rank)
    return static_cast<double>(original_rank - instructed_rank) / instructed_rank;
  return static_cast<double>(reversed_rank - original_rank) / original_rank;
}

bool complies_strictly(RankAndScore original, RankAndScore instructed, RankAndScore reversed) {
  const bool has_improved =
      original.rank == 1 ? instructed.rank == 1 && instructed.score >= original.score
                         : instructed.rank < original.rank && instructed.score > original.score;
  return has_improved && reversed.rank > original.rank && reversed.score < original.score;
}

}  // namespace forevec
