#include "forevec/reranker.h"

#include "base/fail.h"
#include "ffi/utf8.h"
#include "rerank/rerank_pipeline.h"
#include "runtime/engine_thread.h"

namespace forevec {

Reranker::Reranker(const Options& options) : pipeline_(std::make_shared<RerankPipeline>(options)) {}

void Reranker::prepare() const {
  const Pipeline& model = pipeline_->get_model();
  run_on_engine_thread([&] { model.engine().prepare(model.config().layer_count()); });
}

RerankResults Reranker::rerank(std::string_view query, std::span<const std::string> texts,
                               const RerankRequest& request) const {
  if (query.empty()) fail("the query is empty");
  require_utf8(query, "the query");
  std::vector<TextPair> pairs;
  for (const std::string& text : texts) pairs.push_back({query, text});
  return pipeline_->score_pairs(pairs, request);
}

std::string Reranker::describe() const { return pipeline_->describe(); }

}  // namespace forevec
