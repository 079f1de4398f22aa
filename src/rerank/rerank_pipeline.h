#pragma once

#include <memory>
#include <span>
#include <string>

#include "embed/pipeline.h"
#include "forevec/reranker.h"
#include "rerank/config.h"
#include "rerank/pair_scorer.h"

namespace forevec {

// The implementation of Reranker. Threads may share one.
class RerankPipeline {
 public:
  explicit RerankPipeline(const Options& options);

  // As Reranker::rerank, but each pair has its own query.
  [[nodiscard]] RerankResults score_pairs(std::span<const TextPair> pairs,
                                          const RerankRequest& request) const;

  [[nodiscard]] const Pipeline& get_model() const { return model_; }
  [[nodiscard]] int get_max_tokens() const { return scorer_->get_max_tokens(); }
  [[nodiscard]] bool truncates_by_default() const { return truncates_; }
  [[nodiscard]] std::string describe() const;

 private:
  [[nodiscard]] TokenizedInput tokenize_pair(TextPair pair, const RerankRequest& request) const;

  bool truncates_;
  Pipeline model_;
  RerankerConfig config_;
  std::unique_ptr<const PairScorer> scorer_;
};

}  // namespace forevec
