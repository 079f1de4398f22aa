#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "forevec/types.h"
#include "prompt/prompt_template.h"
#include "tokenizer/chat_template.h"
#include "tokenizer/tokenizer.h"

namespace forevec {

// The policy for a text that exceeds the token limit.
enum class Overflow : std::uint8_t {
  split,          // Several windows, which together cover the text.
  truncate,       // Keep the start.
  truncate_left,  // Keep the end.
  // Like `truncate`, but if the text ends the template, its last token may end inside a character.
  // This matches the token ids of sentence-transformers.
  truncate_tokens,
  error,
};

// The token range [begin, end).
struct TokenSpan {
  int begin = 0;
  int end = 0;

  bool operator==(const TokenSpan&) const = default;
};

// A tokenized template with a text, or with the part of the text that fits.
struct Window {
  std::vector<Token> tokens;
  // One per `{text}`, in order. A span is empty if the text has no tokens.
  std::vector<TokenSpan> text_spans;
  float weight = 1;         // The fraction of the text's tokens. A text's weights sum to 1.
  bool is_complete = true;  // False if the text was split or truncated.
};

// Tokenizes texts with a fixed template and instruction. Thread-safe.
class Prompt {
 public:
  // `template_source` contains `{text}` and optionally `{instruction}`; other braces are literal.
  // With `chat_template`, the rendered template is the user message, and the tokenizer adds no
  // special tokens. Every window ends with `suffix_tokens` and has at most `max_tokens` tokens, not
  // counting up to `max_uncounted_prefix` tokens before the text. Throws if the template lacks
  // `{text}` or leaves no tokens for it.
  Prompt(Tokenizer tokenizer, std::string_view template_source, std::string_view instruction,
         int max_tokens, const std::optional<ChatTemplate>& chat_template = std::nullopt,
         std::vector<Token> suffix_tokens = {}, int max_uncounted_prefix = 0);

  // Returns at least one window. Throws for invalid UTF-8, and for a long text under
  // Overflow::error.
  [[nodiscard]] std::vector<Window> make_windows(std::string_view text, Overflow overflow) const;

 private:
  struct TextChunk {
    Window window;
    std::size_t byte_count = 0;  // The bytes of the text in `window`.
  };

  // The start of a long template, which is tokenized only once. Without its `byte_count` bytes, a
  // prompt's tokens start with `replaced_tokens` instead of `tokens`. Both lists end with the same
  // tokens, so the omission does not affect what follows.
  struct TokenizedPrefix {
    std::size_t byte_count = 0;
    std::vector<Token> tokens, replaced_tokens;
  };

  [[nodiscard]] TokenizedPrefix tokenize_prefix() const;
  [[nodiscard]] Window tokenize_prompt(std::string_view text) const;
  void add_special_tokens(Window& window) const;
  [[nodiscard]] Window make_window(std::string_view text) const;
  // Returns the longest part of `text` that fits, up to about `target_token_count` tokens.
  [[nodiscard]] TextChunk find_longest_chunk(std::string_view text, int target_token_count,
                                             Overflow overflow) const;
  [[nodiscard]] Window truncate_to_tokens(std::string_view text) const;
  [[nodiscard]] std::vector<Window> split_into_windows(std::string_view text) const;

  Tokenizer tokenizer_;
  PromptTemplate template_;
  TokenizedPrefix prefix_;
  std::vector<Token> suffix_tokens_;
  int max_tokens_;
  int max_text_tokens_ = 0;  // The token budget for each occurrence of the text.
};

}  // namespace forevec
