#include "prompt/prompt_template.h"

#include <algorithm>
#include <utility>

#include "base/fail.h"
#include "ffi/utf8.h"

namespace forevec {
namespace {

constexpr std::string_view text_placeholder = "{text}";
constexpr std::string_view instruction_placeholder = "{instruction}";
// Becomes "?" unless the text ends in ".", "?" or "!", as in Promptriever's queries. A template
// with this placeholder also strips the whitespace around the text and the instruction.
constexpr std::string_view question_mark_placeholder = "{question_mark}";

std::string_view strip_whitespace(std::string_view text) {
  constexpr std::string_view whitespace = " \t\n\v\f\r";
  text.remove_prefix(std::min(text.find_first_not_of(whitespace), text.size()));
  return text.substr(0, text.find_last_not_of(whitespace) + 1);
}

void apply_chat_template(RenderedPrompt& rendered, const ChatTemplate& chat_template) {
  const std::string_view message = chat_template.trim(rendered.string);
  const std::size_t message_offset = message.data() - rendered.string.data();
  const auto remap_offset = [&](std::size_t offset) {
    return std::clamp(offset, message_offset, message_offset + message.size()) - message_offset +
           chat_template.prefix().size();
  };
  for (auto* ranges : {&rendered.user_spans, &rendered.text_spans}) {
    for (ByteRange& range : *ranges) range = {remap_offset(range.begin), remap_offset(range.end)};
  }
  rendered.string = chat_template.prefix() + std::string(message) + chat_template.suffix();
}

}  // namespace

PromptTemplate::PromptTemplate(std::string_view source, std::string_view instruction,
                               std::optional<ChatTemplate> chat_template)
    : source_(source), instruction_(instruction), chat_template_(std::move(chat_template)) {
  require_utf8(source, "the template");
  require_utf8(instruction, "the instruction");
  if (!source.contains(text_placeholder)) {
    fail("the template has no {}, the placeholder for the input text", text_placeholder);
  }
}

RenderedPrompt PromptTemplate::render(std::string_view text) const {
  std::string_view instruction = instruction_;
  if (source_.contains(question_mark_placeholder)) {
    text = strip_whitespace(text);
    instruction = strip_whitespace(instruction);
  }
  RenderedPrompt rendered;
  const auto append_user_text = [&](std::string_view user_text) {
    rendered.user_spans.push_back(
        {rendered.string.size(), rendered.string.size() + user_text.size()});
    rendered.string += user_text;
  };
  for (std::string_view remaining_source = source_; !remaining_source.empty();) {
    if (remaining_source.starts_with(text_placeholder)) {
      append_user_text(text);
      rendered.text_spans.push_back(rendered.user_spans.back());
      remaining_source.remove_prefix(text_placeholder.size());
    } else if (remaining_source.starts_with(instruction_placeholder)) {
      append_user_text(instruction);
      remaining_source.remove_prefix(instruction_placeholder.size());
    } else if (remaining_source.starts_with(question_mark_placeholder)) {
      if (text.empty() || !std::string_view(".?!").contains(text.back())) rendered.string += '?';
      remaining_source.remove_prefix(question_mark_placeholder.size());
    } else {
      const std::string_view literal = remaining_source.substr(0, remaining_source.find('{', 1));
      rendered.string += literal;
      remaining_source.remove_prefix(literal.size());
    }
  }
  if (chat_template_) apply_chat_template(rendered, *chat_template_);
  return rendered;
}

bool PromptTemplate::ends_with_text() const {
  return !chat_template_ &&
         source_.find(text_placeholder) + text_placeholder.size() == source_.size();
}

}  // namespace forevec
