#include "rerank/rerank_pipeline.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <nlohmann/json.hpp>
#include <ranges>

#include "base/fail.h"
#include "base/json.h"
#include "embed/run.h"
#include "ffi/utf8.h"
#include "recipe/enum_names.h"
#include "runtime/loaded_model.h"

namespace forevec {
namespace {

constexpr const char* default_reranker = "cross-encoder/ms-marco-MiniLM-L6-v2";

bool is_truncating(const RecipeOptions& options) {
  const std::string overflow = options.overflow.value_or("cut");
  if (overflow != "cut" && overflow != "cut-tokens" && overflow != "error") {
    fail("a reranker's overflow must be cut or error, not {:?}", overflow);
  }
  return overflow != "error";
}

Pipeline load_reranker_model(Options options) {
  const RecipeOptions recipe = std::exchange(options.recipe, {});
  if (recipe.method || recipe.site || recipe.positions || recipe.layers || recipe.dimensions) {
    fail("method, site, positions, layers and dimensions do not apply to a reranker");
  }
  if (options.model.empty()) options.model = default_reranker;
  Pipeline model(options);
  if (model.config().label_count == 0 && model.config().is_bidirectional) {
    fail("{} has no classification head, so it is not a reranker; use one such as {}", model.name(),
         default_reranker);
  }
  if (recipe.max_tokens &&
      (*recipe.max_tokens < 1 || *recipe.max_tokens > model.config().max_position_embeddings)) {
    fail("max_tokens={} must be from 1 to the model's context of {}", *recipe.max_tokens,
         model.config().max_position_embeddings);
  }
  return model;
}

float apply_activation(ScoreActivation activation, float logit) {
  if (activation == ScoreActivation::identity) return logit;
  return static_cast<float>(1 / (1 + std::exp(-static_cast<double>(logit))));
}

}  // namespace

RerankPipeline::RerankPipeline(const Options& options)
    : truncates_(is_truncating(options.recipe)),
      model_(load_reranker_model(options)),
      config_(read_reranker_config(model_.loaded_model().source.requested.path)),
      scorer_(model_.config().label_count > 0
                  ? make_cross_encoder_scorer(model_, config_, options.recipe)
                  : make_decoder_scorer(model_, config_, options.recipe)) {}

TokenizedInput RerankPipeline::tokenize_pair(TextPair pair, const RerankRequest& request) const {
  require_utf8(pair.query, "the query");
  require_utf8(pair.text, "the text");
  TokenizedInput input = scorer_->tokenize_pair(pair, request.instruction);
  if (!input.is_complete && !request.truncate.value_or(truncates_)) {
    fail("the query and the text exceed max_tokens={}; shorten them or allow truncation",
         scorer_->get_max_tokens());
  }
  return input;
}

RerankResults RerankPipeline::score_pairs(std::span<const TextPair> pairs,
                                          const RerankRequest& request) const {
  scorer_->check_instruction(request.instruction);
  RerankResults results;
  std::vector<float> logits;
  const auto tokenize = [&](std::size_t index, std::size_t) {
    return tokenize_pair(pairs[index], request);
  };
  const auto report_progress = [&](std::size_t done_count) {
    if (request.progress) request.progress("Reranking", done_count, pairs.size());
  };
  run_stream(model_, {pairs.size(), 1, tokenize, report_progress},
             [&](std::size_t, std::size_t, const TokenizedInput& input) {
               logits.push_back(scorer_->compute_logit(input));
               results.token_count += input.count_tokens();
               if (!input.is_complete) ++results.truncated_count;
             });

  for (const auto [index, logit] : std::views::enumerate(logits)) {
    const float score = apply_activation(request.activation.value_or(config_.activation), logit);
    results.scores.push_back(score);
    results.hits.push_back({static_cast<std::size_t>(index), score});
  }
  // The sigmoid saturates in f32, so equal scores may have different logits.
  std::ranges::stable_sort(results.hits, std::greater(),
                           [&](const RerankHit& hit) { return logits[hit.index]; });
  return results;
}

std::string RerankPipeline::describe() const {
  using nlohmann::ordered_json;
  const LoadedModel& loaded = model_.loaded_model();
  const std::string& commit = loaded.source.requested.commit;
  const ordered_json description{
      {"model", model_.name()},
      {"commit", commit.empty() ? ordered_json() : ordered_json(commit)},
      {"family", model_.config().family},
      {"kind", model_.config().label_count > 0 ? "cross-encoder" : "decoder"},
      {"activation", get_enum_name(config_.activation)},
      {"max_tokens", scorer_->get_max_tokens()},
      {"truncate", truncates_},
      {"precision", get_enum_name(loaded.precision)},
      {"device", loaded.device.name()},
      {"hardware", model_.engine().describe_hardware()},
      {"threads", loaded.thread_count}};
  return serialize_json(description, 2);
}

}  // namespace forevec
