#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "embed/pipeline.h"
#include "model/classification_head.h"
#include "runtime/tokenized_input.h"

// Inputs whose results are logits. They run through `run_inputs` or a BatchBuilder, and
// their results come from `compute_logits` instead of `postprocess`. Threads may share these types.
namespace forevec {

// The head of a *ForSequenceClassification checkpoint, applied to a pair of texts.
class PairClassifier {
 public:
  // Throws an InputError if the checkpoint has no classification head.
  explicit PairClassifier(const Pipeline& pipeline);

  [[nodiscard]] int get_label_count() const;

  // One sequence in the tokenizer's pair template, with token types. It is truncated to
  // `max_tokens` as Transformers' "longest_first" strategy does, and then `is_complete` is false.
  // `max_tokens` defaults to the pipeline's. Either text may be empty.
  [[nodiscard]] TokenizedInput tokenize_pair(std::string_view first, std::string_view second,
                                             std::optional<int> max_tokens = std::nullopt) const;

  // One logit for each label, without a sigmoid or softmax.
  [[nodiscard]] std::vector<float> compute_logits(const TokenizedInput& input) const;

 private:
  Pipeline pipeline_;
  std::shared_ptr<const Recipe> recipe_;
  std::shared_ptr<const ClassificationHead> head_;
};

// A decoder's next-token logits for a few tokens, such as "yes" and "no".
class TokenScorer {
 public:
  // Throws an InputError if the model is bidirectional or has no language-model head.
  TokenScorer(const Pipeline& pipeline, std::span<const Token> scored_tokens);

  // `tokens` is the complete prompt, of 1 to `ModelConfig::max_position_embeddings` ids. Its first
  // `prefix_length` ids may stay in the prefix cache between calls. Within a batch, equal prefixes
  // are always shared.
  [[nodiscard]] TokenizedInput make_input(std::vector<Token> tokens, int prefix_length = 0) const;

  // One logit for each of `scored_tokens`, at the prompt's last position.
  [[nodiscard]] std::vector<float> compute_logits(const TokenizedInput& input) const;

 private:
  Pipeline pipeline_;
  std::shared_ptr<const Recipe> recipe_;
  std::vector<std::vector<float>> output_embeddings_;
};

}  // namespace forevec
