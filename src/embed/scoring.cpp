#include "embed/scoring.h"

#include <algorithm>
#include <cmath>
#include <ranges>
#include <utility>

#include "base/fail.h"
#include "prompt/pair.h"
#include "runtime/loaded_model.h"

namespace forevec {
namespace {

// The recipe owns the layer list that `PoolingRequest::layers` points into.
std::shared_ptr<const Recipe> make_final_state_recipe(const ModelConfig& config) {
  return std::make_shared<Recipe>(Recipe{.readouts = {{Site::hidden, {config.layer_count() - 1}}}});
}

TokenizedInput make_final_state_input(const Pipeline& pipeline,
                                      const std::shared_ptr<const Recipe>& recipe,
                                      Sequence sequence, HeadPooling pooling) {
  const ModelConfig& config = pipeline.config();
  const int length = static_cast<int>(sequence.tokens.size());
  if (length < 1 || length > config.max_position_embeddings) {
    fail("the input has {} tokens, but this model accepts 1 to {}", length,
         config.max_position_embeddings);
  }
  if (const Token token = std::ranges::max(sequence.tokens); token >= config.vocab_size) {
    fail("the input has the token id {}, but the model has only {} tokens", token,
         config.vocab_size);
  }
  const int begin = pooling == HeadPooling::last ? length - 1 : 0;
  const int end = pooling == HeadPooling::first ? 1 : length;
  sequence.pooling_requests = {{Site::hidden, recipe->readouts.front().layers,
                                std::views::iota(begin, end) | std::ranges::to<std::vector>()}};
  return {.recipe = recipe, .sequences = {std::move(sequence)}, .dimensions = config.hidden_size};
}

std::vector<float> require_finite(std::vector<float> logits) {
  if (!std::ranges::all_of(logits, [](float logit) { return std::isfinite(logit); })) {
    fail("the model returned a score that is not finite for this text: its weights may be corrupt");
  }
  return logits;
}

}  // namespace

PairClassifier::PairClassifier(const Pipeline& pipeline)
    : pipeline_(pipeline), recipe_(make_final_state_recipe(pipeline.config())) {
  if (pipeline.config().label_count == 0) {
    fail("{} has no sequence-classification head, so it cannot score pairs of texts",
         pipeline.name());
  }
  head_ = std::make_shared<ClassificationHead>(
      pipeline.loaded_model().model.read_classification_head());
}

int PairClassifier::get_label_count() const { return pipeline_.config().label_count; }

TokenizedInput PairClassifier::tokenize_pair(std::string_view first, std::string_view second,
                                             std::optional<int> max_tokens) const {
  EncodedPair pair = encode_pair(pipeline_.tokenizer(), first, second,
                                 max_tokens.value_or(pipeline_.recipe().max_tokens));
  TokenizedInput input = make_final_state_input(
      pipeline_, recipe_,
      {.tokens = std::move(pair.tokens), .token_types = std::move(pair.token_types)},
      head_->pooling);
  input.is_complete = !pair.is_truncated;
  return input;
}

std::vector<float> PairClassifier::compute_logits(const TokenizedInput& input) const {
  return require_finite(apply_classification_head(*head_, pipeline_.config().norm_epsilon,
                                                  input.average_pooled_vectors().front()));
}

TokenScorer::TokenScorer(const Pipeline& pipeline, std::span<const Token> scored_tokens)
    : pipeline_(pipeline), recipe_(make_final_state_recipe(pipeline.config())) {
  if (pipeline.config().is_bidirectional) {
    fail("{} is bidirectional, so it cannot score the next token", pipeline.name());
  }
  for (const Token token : scored_tokens) {
    if (token < 0 || token >= pipeline.config().vocab_size) {
      fail("cannot score the token id {}: the model has {} tokens", token,
           pipeline.config().vocab_size);
    }
    output_embeddings_.push_back(pipeline.weights().read_output_embedding(token, 1).values);
  }
}

TokenizedInput TokenScorer::make_input(std::vector<Token> tokens, int prefix_length) const {
  return make_final_state_input(pipeline_, recipe_,
                                {.tokens = std::move(tokens), .prefix_length = prefix_length},
                                HeadPooling::last);
}

std::vector<float> TokenScorer::compute_logits(const TokenizedInput& input) const {
  const std::vector<float> state = input.average_pooled_vectors().front();
  const auto cap = pipeline_.config().logit_softcap;
  std::vector<float> logits;
  for (const std::vector<float>& embedding : output_embeddings_) {
    const float logit = dot(embedding, state);
    logits.push_back(cap ? *cap * std::tanh(logit / *cap) : logit);
  }
  return require_finite(std::move(logits));
}

}  // namespace forevec
