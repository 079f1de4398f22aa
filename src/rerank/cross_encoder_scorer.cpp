#include "base/fail.h"
#include "embed/scoring.h"
#include "rerank/pair_scorer.h"

namespace forevec {
namespace {

class CrossEncoderScorer : public PairScorer {
 public:
  CrossEncoderScorer(const Pipeline& pipeline, std::string query_prefix, int max_tokens)
      : classifier_(pipeline),
        model_name_(pipeline.name()),
        query_prefix_(std::move(query_prefix)),
        max_tokens_(max_tokens) {
    const int special_token_count = classifier_.tokenize_pair("", "").count_tokens();
    if (max_tokens < special_token_count + 2) {
      fail("max_tokens={} leaves no tokens for the query and the text beside {} special tokens",
           max_tokens, special_token_count);
    }
  }

  void check_instruction(std::string_view instruction) const override {
    if (instruction.empty()) return;
    fail(
        "{} is a cross-encoder, which cannot follow an instruction; omit it, or use a decoder "
        "reranker such as Qwen/Qwen3-Reranker-0.6B",
        model_name_);
  }

  [[nodiscard]] TokenizedInput tokenize_pair(TextPair pair,
                                             std::string_view /*instruction*/) const override {
    return classifier_.tokenize_pair(query_prefix_ + std::string(pair.query), pair.text,
                                     max_tokens_);
  }

  [[nodiscard]] float compute_logit(const TokenizedInput& input) const override {
    return classifier_.compute_logits(input).front();
  }

  [[nodiscard]] int get_max_tokens() const override { return max_tokens_; }

 private:
  PairClassifier classifier_;
  std::string model_name_;
  std::string query_prefix_;
  int max_tokens_;
};

}  // namespace

std::unique_ptr<PairScorer> make_cross_encoder_scorer(const Pipeline& pipeline,
                                                      const RerankerConfig& config,
                                                      const RecipeOptions& options) {
  if (!pipeline.config().is_reranker()) {
    fail("{} is a classifier with {} labels, but a cross-encoder reranker has 1", pipeline.name(),
         pipeline.config().label_count);
  }
  if (options.prompt_template) {
    fail("{} is a cross-encoder, which accepts no template", pipeline.name());
  }
  if (config.uses_chat_template) {
    fail("{} has a classification head and a chat template, which are not supported together",
         pipeline.name());
  }
  return std::make_unique<CrossEncoderScorer>(
      pipeline, config.default_instruction,
      options.max_tokens.value_or(pipeline.recipe().max_tokens));
}

}  // namespace forevec
