#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tokenizer/chat_template.h"
#include "tokenizer/tokenizer.h"

namespace forevec {

// A rendered template, with the byte ranges of the user's input.
struct RenderedPrompt {
  std::string string;
  std::vector<ByteRange> user_spans;  // Every inserted text and instruction, in order.
  std::vector<ByteRange> text_spans;  // The subset of `user_spans` that holds the text.
};

// A template string and its instruction.
class PromptTemplate {
 public:
  PromptTemplate(std::string_view source, std::string_view instruction,
                 std::optional<ChatTemplate> chat_template);

  [[nodiscard]] RenderedPrompt render(std::string_view text) const;

  [[nodiscard]] bool is_chat() const { return chat_template_.has_value(); }
  // Whether the only `{text}` is the prompt's last part.
  [[nodiscard]] bool ends_with_text() const;

 private:
  std::string source_;
  std::string instruction_;
  std::optional<ChatTemplate> chat_template_;
};

}  // namespace forevec
