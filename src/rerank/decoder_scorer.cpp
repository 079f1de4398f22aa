#include <algorithm>
#include <utility>

#include "base/fail.h"
#include "embed/scoring.h"
#include "ffi/utf8.h"
#include "prompt/spans.h"
#include "rerank/decoder_prompt.h"
#include "rerank/pair_scorer.h"

namespace forevec {
namespace {

// Tokens past the limit that are still tokenized, so that truncation changes no earlier token.
constexpr int truncation_margin = 16;

int get_length(TokenSpan span) { return span.end - span.begin; }

// `text_spans` has the query's and the text's ranges, in the template's order.
RenderedPrompt fill_template(std::string_view source, TextPair pair, std::string_view instruction) {
  RenderedPrompt rendered;
  const auto replace_field = [&](std::string_view field, std::string_view value) {
    if (!source.starts_with(field)) return false;
    source.remove_prefix(field.size());
    rendered.user_spans.push_back({rendered.string.size(), rendered.string.size() + value.size()});
    if (field != instruction_placeholder) rendered.text_spans.push_back(rendered.user_spans.back());
    rendered.string += value;
    return true;
  };
  while (!source.empty()) {
    if (replace_field(query_field, pair.query) || replace_field(text_placeholder, pair.text) ||
        replace_field(instruction_placeholder, instruction)) {
      continue;
    }
    rendered.string += source.front();
    source.remove_prefix(1);
  }
  return rendered;
}

// Removes `excess` tokens from the ends of the two spans, each from the one that is then longer.
void truncate_longest_first(std::vector<Token>& tokens, TokenSpan first, TokenSpan second,
                            int excess) {
  second.begin = std::max(second.begin, first.end);  // One token may straddle both.
  const int budget = get_length(first) + get_length(second) - excess;
  if (budget < 2) fail("the template leaves too few tokens for the pair; increase --max-tokens");
  const int first_length =
      std::min(get_length(first), std::max(budget / 2, budget - get_length(second)));
  tokens.erase(tokens.begin() + second.begin + (budget - first_length),
               tokens.begin() + second.end);
  tokens.erase(tokens.begin() + first.begin + first_length, tokens.begin() + first.end);
}

class DecoderScorer : public PairScorer {
 public:
  DecoderScorer(const Pipeline& pipeline, DecoderPrompt prompt)
      : tokenizer_(pipeline.tokenizer()),
        prompt_(std::move(prompt)),
        scorer_(pipeline, prompt_.answer_tokens) {}

  void check_instruction(std::string_view instruction) const override {
    require_utf8(instruction, "the instruction");
    const int template_token_count = count_tokens(tokenize_prompt({}, instruction));
    if (template_token_count + 2 > prompt_.max_tokens) {
      fail(
          "the template and instruction use {} tokens, leaving too few for the query and the text "
          "with max_tokens={}; shorten them or increase --max-tokens",
          template_token_count, prompt_.max_tokens);
    }
  }

  [[nodiscard]] TokenizedInput tokenize_pair(TextPair pair,
                                             std::string_view instruction) const override {
    const std::size_t max_count = prompt_.max_tokens + truncation_margin;
    Window window = tokenize_prompt({get_token_prefix(tokenizer_, pair.query, max_count),
                                     get_token_prefix(tokenizer_, pair.text, max_count)},
                                    instruction);
    const int excess = count_tokens(window) - prompt_.max_tokens;
    if (excess > 0) {
      truncate_longest_first(window.tokens, window.text_spans[0], window.text_spans[1], excess);
    }
    // The tokens before the first field are the same for every query.
    const auto prefix_length =
        static_cast<int>(prompt_.prefix_tokens.size()) + window.text_spans[0].begin;
    window.tokens.insert_range(window.tokens.begin(), prompt_.prefix_tokens);
    TokenizedInput input = scorer_.make_input(std::move(window.tokens), prefix_length);
    input.is_complete = excess <= 0;
    return input;
  }

  [[nodiscard]] float compute_logit(const TokenizedInput& input) const override {
    const std::vector<float> logits = scorer_.compute_logits(input);
    return logits.size() == 1 ? logits[0] : logits[0] - logits[1];
  }

  [[nodiscard]] int get_max_tokens() const override { return prompt_.max_tokens; }

 private:
  [[nodiscard]] int count_tokens(const Window& window) const {
    return static_cast<int>(prompt_.prefix_tokens.size() + window.tokens.size());
  }

  [[nodiscard]] Window tokenize_prompt(TextPair pair, std::string_view instruction) const {
    if (instruction.empty()) instruction = prompt_.default_instruction;
    const std::string& source =
        instruction.empty() ? prompt_.plain_template : prompt_.instructed_template;
    if (source.empty() && instruction.empty()) {
      fail("the template has {}; give an instruction", instruction_placeholder);
    }
    if (source.empty()) fail("the template has no {} for the instruction", instruction_placeholder);
    return tokenize(tokenizer_, fill_template(source, pair, instruction));
  }

  Tokenizer tokenizer_;
  DecoderPrompt prompt_;
  TokenScorer scorer_;
};

}  // namespace

std::unique_ptr<PairScorer> make_decoder_scorer(const Pipeline& pipeline,
                                                const RerankerConfig& config,
                                                const RecipeOptions& options) {
  DecoderPrompt prompt = choose_decoder_prompt(pipeline, config, options.prompt_template);
  prompt.max_tokens = options.max_tokens.value_or(prompt.max_tokens);
  return std::make_unique<DecoderScorer>(pipeline, std::move(prompt));
}

}  // namespace forevec
