#include "search/reranking.h"

#include <algorithm>
#include <cmath>
#include <optional>
#include <ranges>
#include <utility>

#include "base/matrix.h"
#include "forevec/reranker.h"
#include "search/index_model.h"
#include "search/scores.h"

namespace forevec::search {
namespace {

// Of a second stage's z-score, against the first stage's. docs/search.md has the measurements.
constexpr double aspect_weight = 0.5;
constexpr double row_reranker_weight = 0.5;
constexpr double passage_reranker_weight = 0.7;

Progress make_progress(const SearchRequest& request) {
  if (!request.progress) return {};
  return [&request](std::string_view, std::int64_t completed_count, std::int64_t total) {
    request.progress("Reranking", completed_count, total);
  };
}

std::vector<std::string> get_texts(const std::vector<RerankCandidate>& candidates) {
  return {std::from_range, candidates | std::views::transform(&RerankCandidate::text)};
}

// Fuses `scores`, at `weight`, with those of the first stage. Without `weight` it replaces them.
void sort_by_scores(std::vector<RerankCandidate>& candidates, std::vector<double> scores,
                    std::optional<double> weight) {
  const auto get_score = [](const RerankCandidate& candidate) { return candidate.hit.score; };
  if (weight) {
    scores = fuse_scores(
        scores, std::vector(std::from_range, candidates | std::views::transform(get_score)),
        *weight);
  }
  for (auto [candidate, score] : std::views::zip(candidates, scores)) candidate.hit.score = score;
  std::ranges::stable_sort(candidates, std::greater(), get_score);
}

}  // namespace

void rerank_by_aspect(std::vector<RerankCandidate>& candidates, const Pipeline& pipeline,
                      const SearchRequest& request, std::vector<float> query_vector,
                      std::span<const std::string> example_texts, bool is_hybrid) {
  std::vector<std::string> texts = get_texts(candidates);
  texts.append_range(example_texts);
  const Request embedding{.instructions = {request.instruction},
                          .progress = make_progress(request)};
  std::vector<std::vector<float>> vectors;
  CentroidAccumulator centroid(pipeline.dimensions());
  for (auto& text_vectors : embed_texts(pipeline, texts, embedding)) {
    centroid.add(vectors.emplace_back(std::move(text_vectors[0])));
  }
  if (query_vector.empty())
    query_vector = compute_mean_vector(std::span(vectors).subspan(candidates.size()));

  const std::vector<float> mean = centroid.get_centroid();
  const std::vector<float> query_direction = compute_direction(mean, query_vector);
  std::vector<double> scores;
  for (auto [candidate, vector] : std::views::zip(candidates, vectors)) {
    scores.push_back(dot(query_direction, compute_direction(mean, vector)));
    candidate.hit.relevance = compute_cosine(query_vector, vector);
  }
  sort_by_scores(candidates, std::move(scores),
                 is_hybrid ? std::optional(aspect_weight) : std::nullopt);
}

void rerank_by_model(std::vector<RerankCandidate>& candidates, const SearchRequest& request,
                     const std::string& query) {
  const std::vector<float> logits =
      request.reranker
          ->rerank(query, get_texts(candidates),
                   {.activation = ScoreActivation::identity, .progress = make_progress(request)})
          .scores;
  for (auto [candidate, logit] : std::views::zip(candidates, logits)) {
    candidate.hit.relevance = 1 / (1 + std::exp(-double{logit}));
  }
  sort_by_scores(candidates, {logits.begin(), logits.end()},
                 request.passages ? passage_reranker_weight : row_reranker_weight);
}

}  // namespace forevec::search
