#pragma once

#include <memory>
#include <string_view>

#include "embed/pipeline.h"
#include "rerank/config.h"

namespace forevec {

struct TextPair {
  std::string_view query;
  std::string_view text;
};

// Maps a pair to model input, and the model's output to a relevance logit. Threads may share one.
class PairScorer {
 public:
  virtual ~PairScorer() = default;

  // Throws if no pair could be scored under `instruction`. An empty one means the default.
  virtual void check_instruction(std::string_view instruction) const = 0;

  // A pair that exceeds `get_max_tokens()` is truncated, and then `is_complete` is false.
  [[nodiscard]] virtual TokenizedInput tokenize_pair(TextPair pair,
                                                     std::string_view instruction) const = 0;
  [[nodiscard]] virtual float compute_logit(const TokenizedInput& input) const = 0;
  [[nodiscard]] virtual int get_max_tokens() const = 0;
};

// Each reads `max_tokens` and `prompt_template` of `options`.

// For a *ForSequenceClassification checkpoint.
std::unique_ptr<PairScorer> make_cross_encoder_scorer(const Pipeline& pipeline,
                                                      const RerankerConfig& config,
                                                      const RecipeOptions& options);

// For a language model whose next token answers whether the text is relevant.
std::unique_ptr<PairScorer> make_decoder_scorer(const Pipeline& pipeline,
                                                const RerankerConfig& config,
                                                const RecipeOptions& options);

}  // namespace forevec
