#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "embed/pipeline.h"
#include "rerank/config.h"

namespace forevec {

constexpr std::string_view query_field = "{query}";

// How a decoder reranker is prompted. Each template has `{query}` and `{text}` exactly once.
struct DecoderPrompt {
  std::string plain_template;       // Empty if an instruction is required.
  std::string instructed_template;  // Also has `{instruction}`. Empty if none is allowed.
  std::string default_instruction;
  std::vector<Token> prefix_tokens;  // Precede the template, such as BOS.
  std::vector<Token> answer_tokens;  // The positive answer, then the negative one if there is one.
  int max_tokens = 0;
};

// Uses the first that applies: `template_option`, the chat template of a sentence-transformers
// directory, or the built-in template that the model's name selects.
DecoderPrompt choose_decoder_prompt(const Pipeline& pipeline, const RerankerConfig& config,
                                    const std::optional<std::string>& template_option);

}  // namespace forevec
