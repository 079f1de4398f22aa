#pragma once

#include <span>
#include <string>
#include <vector>

#include "embed/pipeline.h"
#include "forevec/index.h"

// Second stages of a search. Each sets the hits' `score` and `relevance`, and sorts by `score`.
namespace forevec::search {

struct RerankCandidate {
  SearchHit hit;
  std::string text;  // The second stage's input.
};

// By `request.instruction`, which the index lacks. The target is `query_vector` or, if that is
// empty, the mean vector of `example_texts`. With `is_hybrid` the scores are fused with the first
// stage.
void rerank_by_aspect(std::vector<RerankCandidate>& candidates, const Pipeline& pipeline,
                      const SearchRequest& request, std::vector<float> query_vector,
                      std::span<const std::string> example_texts, bool is_hybrid);

// By `request.reranker`, fused with the first stage.
void rerank_by_model(std::vector<RerankCandidate>& candidates, const SearchRequest& request,
                     const std::string& query);

}  // namespace forevec::search
