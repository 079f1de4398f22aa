#include "search/ranking.h"

#include <algorithm>
#include <limits>
#include <ranges>
#include <unordered_set>
#include <utility>

#include "base/matrix.h"
#include "search/parallel.h"
#include "search/scores.h"

namespace forevec::search {
namespace {

// The scan is approximate, so this many more passages than are needed get their exact scores.
constexpr std::size_t extra_passage_count = 32;

// docs/search.md has the measurements behind these weights.
constexpr double encoder_dense_weight = 0.7;
constexpr double llm_dense_weight = 0.5;
constexpr double feedback_weight = 0.35;

// Every shortlist has at least this many passages, so the feedback does not depend on `top_k`.
constexpr std::size_t feedback_passage_count = extra_passage_count;

// A scan of one query is limited by memory bandwidth, and so is a batch up to about this size.
constexpr std::size_t min_batch_size = 3;

// `get_score` takes an index. Scores below `min_score` are excluded.
template <class Score>
std::vector<Candidate> find_best(std::span<const std::int64_t> row_ids,
                                 const RankingRequest& request, std::size_t capacity,
                                 const Score& get_score, double min_score) {
  const auto find_in_range = [&](std::size_t begin, std::size_t end) {
    CandidateHeap heap(capacity);
    double threshold = min_score;
    for (std::size_t index = begin; index < end; ++index) {
      const double score = get_score(index);
      if (score < threshold || !request.filter.allows(row_ids[index])) continue;
      heap.push({score, row_ids[index], index});
      threshold = std::max(threshold, heap.get_threshold());
    }
    return std::move(heap).extract_sorted();
  };
  CandidateHeap merged(capacity);
  for (const auto& best : map_index_ranges(request.thread_count, row_ids.size(), find_in_range)) {
    for (const Candidate& candidate : best) merged.push(candidate);
  }
  return std::move(merged).extract_sorted();
}

// Truncates `best`, the top `capacity` passages, to those that supply `request.top_k` hits, plus
// `extra_passage_count`. Returns false if that requires a larger `capacity`.
bool trim_shortlist(std::vector<Candidate>& best, std::size_t capacity,
                    const RankingRequest& request) {
  std::unordered_set<std::int64_t> hits;
  std::size_t size = 0;
  for (; size < best.size() && hits.size() < request.top_k; ++size) {
    hits.insert(request.granularity == Granularity::row ? best[size].row_id : best[size].index);
  }
  if (size + extra_passage_count > capacity && best.size() == capacity) return false;
  best.resize(std::min(best.size(), size + extra_passage_count));
  return true;
}

// Rows with several good passages need more than one candidate each.
std::size_t get_initial_capacity(const RankingRequest& request) {
  return request.top_k * (request.granularity == Granularity::row ? 8 : 1) + extra_passage_count;
}

template <class Score>
std::vector<Candidate> find_shortlist(std::span<const std::int64_t> row_ids,
                                      const RankingRequest& request, const Score& get_score) {
  for (std::size_t capacity = get_initial_capacity(request);; capacity *= 4) {
    std::vector<Candidate> best =
        find_best(row_ids, request, capacity, get_score, -std::numeric_limits<double>::infinity());
    if (trim_shortlist(best, capacity, request)) return best;
  }
}

// Returns the best `request.top_k` rows or passages of `shortlist`.
std::vector<Candidate> select_hits(std::vector<Candidate> shortlist,
                                   const RankingRequest& request) {
  std::ranges::sort(shortlist, std::less());
  std::unordered_set<std::int64_t> seen_row_ids;
  std::vector<Candidate> best;
  for (const Candidate& candidate : shortlist) {
    if (best.size() == request.top_k) break;
    if (request.granularity == Granularity::passage ||
        seen_row_ids.insert(candidate.row_id).second) {
      best.push_back(candidate);
    }
  }
  return best;
}

}  // namespace

std::vector<Candidate> rank_by_keywords(const KeywordIndex& keywords, const QueryTerms& terms,
                                        const RankingRequest& request) {
  const std::vector<double> scores = keywords.compute_scores(terms, request.granularity);
  return find_best(
      keywords.get_row_ids(), request, request.top_k,
      [&](std::size_t index) { return scores[index]; }, std::numeric_limits<double>::min());
}

std::vector<float> DenseRanker::read_direction(std::size_t index) const {
  return compute_direction(vectors_.centroid(),
                           vectors_.read_vector(blocks_, vectors_.get_slot(index)));
}

void DenseRanker::apply_feedback(std::vector<Candidate>& shortlist, double weight) const {
  if (shortlist.empty()) return;
  std::ranges::sort(shortlist, std::less());
  const std::vector<float> best_direction = read_direction(shortlist.front().index);
  for (Candidate& candidate : shortlist | std::views::take(feedback_passage_count)) {
    // No score falls, so these passages still precede all others.
    candidate.score +=
        weight * std::max(0.0F, dot(best_direction, read_direction(candidate.index)));
  }
}

std::vector<std::vector<Candidate>> DenseRanker::rank_batch(
    std::span<const std::vector<float>> directions) const {
  const std::size_t capacity = get_initial_capacity(request_);
  const bool is_batch = directions.size() >= min_batch_size;
  std::vector<std::vector<Candidate>> rankings(directions.size());
  if (is_batch) rankings = vectors_.find_nearest(directions, request_.filter, capacity);

  for (std::size_t query = 0; query < directions.size(); ++query) {
    std::vector<Candidate>& best = rankings[query];
    if (!is_batch || !trim_shortlist(best, capacity, request_)) {
      const std::vector<float> cosines =
          vectors_.compute_cosines(directions[query], request_.filter);
      best = find_shortlist(vectors_.row_ids(), request_,
                            [&](std::size_t index) { return cosines[index]; });
    }
    for (Candidate& candidate : best) {
      candidate.score = dot(directions[query], read_direction(candidate.index));
    }
    best = select_hits(std::move(best), request_);
  }
  return rankings;
}

std::vector<Candidate> DenseRanker::rank_hybrid(std::span<const float> query_direction,
                                                std::span<const float> cosines,
                                                const KeywordIndex& keywords,
                                                const QueryTerms& terms) const {
  const std::vector<double> keyword_scores = keywords.compute_scores(terms, request_.granularity);
  const std::span<const std::int64_t> row_ids = vectors_.row_ids();
  const std::span<const std::uint32_t> first_indices = keywords.get_first_indices();
  const bool by_row = request_.granularity == Granularity::row;
  const auto get_keyword_score = [&](std::size_t index) {
    return keyword_scores[by_row ? first_indices[index] : index];
  };

  const auto accumulate_range = [&](std::size_t begin, std::size_t end) {
    ZScoreNormalizer dense_part;
    ZScoreNormalizer keyword_part;
    for (std::size_t index = begin; index < end; ++index) {
      if (!request_.filter.allows(row_ids[index])) continue;
      dense_part.add(cosines[index]);
      keyword_part.add(get_keyword_score(index));
    }
    return std::pair(dense_part, keyword_part);
  };
  ZScoreNormalizer dense_normalizer;
  ZScoreNormalizer keyword_normalizer;
  for (const auto& [dense_part, keyword_part] :
       map_index_ranges(request_.thread_count, row_ids.size(), accumulate_range)) {
    dense_normalizer.merge(dense_part);
    keyword_normalizer.merge(keyword_part);
  }

  const ZScore dense = dense_normalizer.get_z_score();
  const ZScore keyword = keyword_normalizer.get_z_score();
  const double dense_weight =
      request_.has_encoder_vectors ? encoder_dense_weight : llm_dense_weight;
  const auto get_score = [&](std::size_t index, double cosine) {
    return dense_weight * dense(cosine) + (1 - dense_weight) * keyword(get_keyword_score(index));
  };
  std::vector<Candidate> shortlist = find_shortlist(
      row_ids, request_, [&](std::size_t index) { return get_score(index, cosines[index]); });
  for (Candidate& candidate : shortlist) {
    candidate.score =
        get_score(candidate.index, dot(query_direction, read_direction(candidate.index)));
  }
  // Feedback lowered the scores of passage rankings on development data.
  if (request_.has_encoder_vectors && by_row) {
    apply_feedback(shortlist, feedback_weight * dense.inverse_deviation);
  }
  return select_hits(std::move(shortlist), request_);
}

}  // namespace forevec::search
