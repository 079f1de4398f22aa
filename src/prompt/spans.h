#pragma once

#include <cstddef>
#include <string_view>
#include <vector>

#include "prompt/prompt.h"
#include "prompt/prompt_template.h"
#include "tokenizer/tokenizer.h"

// Maps between token indices and byte offsets. The tokenizer returns no offsets, and a normalizer
// can change lengths, so a byte offset is located by the total width of the tokens before it.

namespace forevec {

// Tokenizes `rendered`, without the tokenizer's prefix and suffix special tokens.
Window tokenize(const Tokenizer& tokenizer, const RenderedPrompt& rendered);

struct EncodedPrefix {
  std::string_view text;
  std::vector<Token> tokens;
};

// Encodes a prefix of `text` that determines its first `token_count` tokens: either the entire text
// or more than `token_count` tokens. The cost depends on `token_count`, not on the size of `text`.
EncodedPrefix encode_prefix(const Tokenizer& tokenizer, std::string_view text,
                            std::size_t token_count);

// These return the longest prefix or suffix of `text` covered by its first or last `token_count`
// tokens, with at least one character and no partial ones. The cost depends on `token_count`, not
// on the size of `text`.
std::string_view get_token_prefix(const Tokenizer& tokenizer, std::string_view text,
                                  std::size_t token_count);
std::string_view get_token_suffix(const Tokenizer& tokenizer, std::string_view text,
                                  std::size_t token_count);

}  // namespace forevec
