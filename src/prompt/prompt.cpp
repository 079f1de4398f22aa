#include "prompt/prompt.h"

#include <algorithm>
#include <ranges>
#include <span>
#include <utility>

#include "base/fail.h"
#include "ffi/utf8.h"
#include "prompt/spans.h"

namespace forevec {
namespace {

// A text's token count inside its template may differ by a few from its count alone.
constexpr int token_margin = 8;

int count_tokens(const Window& window) { return static_cast<int>(window.tokens.size()); }
int count_text_tokens(const Window& window) {
  return window.text_spans[0].end - window.text_spans[0].begin;
}
int ceil_div(int dividend, int divisor) { return (dividend + divisor - 1) / divisor; }

// Removes a partial last word from `prefix`, if that removes less than a quarter of it.
std::string_view trim_partial_word(std::string_view prefix, std::string_view text) {
  const std::size_t space_offset = text.substr(0, prefix.size() + 1).find_last_of(" \n");
  const bool is_near_end =
      space_offset != std::string_view::npos && space_offset > prefix.size() * 3 / 4;
  return is_near_end && prefix.size() < text.size() ? prefix.substr(0, space_offset) : prefix;
}

RenderedPrompt remove_leading_bytes(RenderedPrompt rendered, std::size_t byte_count) {
  rendered.string.erase(0, byte_count);
  for (auto* ranges : {&rendered.user_spans, &rendered.text_spans}) {
    for (ByteRange& range : *ranges) range = {range.begin - byte_count, range.end - byte_count};
  }
  return rendered;
}

void replace_leading_tokens(Window& window, std::size_t replaced_count,
                            std::span<const Token> tokens) {
  window.tokens.erase(window.tokens.begin(), window.tokens.begin() + replaced_count);
  window.tokens.insert(window.tokens.begin(), tokens.begin(), tokens.end());
  const int shift = static_cast<int>(tokens.size()) - static_cast<int>(replaced_count);
  for (TokenSpan& text_span : window.text_spans)
    text_span = {text_span.begin + shift, text_span.end + shift};
}

}  // namespace

Prompt::Prompt(Tokenizer tokenizer, std::string_view template_source, std::string_view instruction,
               int max_tokens, const std::optional<ChatTemplate>& chat_template,
               std::vector<Token> suffix_tokens, int max_uncounted_prefix)
    : tokenizer_(std::move(tokenizer)),
      template_(template_source, instruction, chat_template),
      prefix_(tokenize_prefix()),
      suffix_tokens_(std::move(suffix_tokens)),
      max_tokens_(max_tokens) {
  const Window empty_window = make_window("");
  max_tokens_ += std::min(empty_window.text_spans.front().begin, max_uncounted_prefix);
  max_text_tokens_ = (std::max(max_tokens_, 0) - count_tokens(empty_window)) /
                     static_cast<int>(empty_window.text_spans.size());
  if (max_text_tokens_ < 1) {
    fail(
        "the template and instruction use {} tokens, leaving none for the text within the "
        "limit of {}; shorten them or increase --max-tokens",
        count_tokens(empty_window), max_tokens_);
  }
}

std::vector<Window> Prompt::make_windows(std::string_view text, Overflow overflow) const {
  require_utf8(text, "the text");
  // A text with more than 16 bytes per available token almost never fits, so skip tokenizing all of
  // it.
  const bool is_short = text.size() / 16 <= static_cast<std::size_t>(max_text_tokens_);
  if (overflow == Overflow::truncate_tokens && template_.ends_with_text()) {
    return {truncate_to_tokens(
        is_short ? text
                 : encode_prefix(tokenizer_, text, std::size_t{0} + max_text_tokens_ + token_margin)
                       .text)};
  }
  if (is_short) {
    Window full_window = make_window(text);
    if (count_tokens(full_window) <= max_tokens_) return {std::move(full_window)};
  }
  if (overflow == Overflow::split) return split_into_windows(text);

  TextChunk chunk = find_longest_chunk(text, max_text_tokens_, overflow);
  if (overflow == Overflow::error && !chunk.window.is_complete) {
    fail(
        "the text does not fit in the limit of {} tokens. Increase --max-tokens, or set --overflow "
        "to split or cut",
        max_tokens_);
  }
  return {std::move(chunk.window)};
}

Prompt::TokenizedPrefix Prompt::tokenize_prefix() const {
  constexpr std::size_t min_byte_count = 256;
  constexpr std::size_t min_context_bytes = 32;
  constexpr int overlap_count = 2;
  const RenderedPrompt rendered = template_.render("");
  const std::size_t literal_size = rendered.user_spans.front().begin;
  if (literal_size < min_byte_count + min_context_bytes) return {};
  // The start of a line, or 0.
  const std::size_t byte_count = rendered.string.rfind('\n', literal_size - min_context_bytes) + 1;
  if (byte_count < min_byte_count) return {};
  // `{question_mark}` depends on the text.
  if (!template_.render(".").string.starts_with(rendered.string.substr(0, byte_count))) return {};

  const Window full = tokenize(tokenizer_, rendered);
  const Window tail = tokenize(tokenizer_, remove_leading_bytes(rendered, byte_count));
  const auto full_reversed = std::views::reverse(full.tokens);
  const auto tail_reversed = std::views::reverse(tail.tokens);
  const auto [full_mismatch, tail_mismatch] = std::ranges::mismatch(full_reversed, tail_reversed);
  if (tail_mismatch.base() - tail.tokens.begin() + overlap_count >= tail.text_spans.front().begin)
    return {};
  return {byte_count,
          {full.tokens.begin(), full_mismatch.base() + overlap_count},
          {tail.tokens.begin(), tail_mismatch.base() + overlap_count}};
}

Window Prompt::tokenize_prompt(std::string_view text) const {
  if (prefix_.byte_count > 0) {
    Window window =
        tokenize(tokenizer_, remove_leading_bytes(template_.render(text), prefix_.byte_count));
    if (std::ranges::equal(std::views::take(window.tokens, std::ssize(prefix_.replaced_tokens)),
                           prefix_.replaced_tokens)) {
      replace_leading_tokens(window, prefix_.replaced_tokens.size(), prefix_.tokens);
      return window;
    }
  }
  return tokenize(tokenizer_, template_.render(text));
}

Window Prompt::make_window(std::string_view text) const {
  Window window = tokenize_prompt(text);
  if (!template_.is_chat()) add_special_tokens(window);
  window.tokens.insert(window.tokens.end(), suffix_tokens_.begin(), suffix_tokens_.end());
  return window;
}

// Adds the tokenizer's prefix and suffix special tokens, unless the template already has them.
void Prompt::add_special_tokens(Window& window) const {
  std::vector<Token>& tokens = window.tokens;
  const auto prefix_tokens = tokenizer_.get_prefix_special_tokens();
  const auto special_suffix = tokenizer_.get_suffix_special_tokens();
  const bool has_prefix = std::ranges::mismatch(prefix_tokens, tokens).in1 == prefix_tokens.end();
  const bool has_suffix =
      tokens.size() >= special_suffix.size() &&
      std::equal(special_suffix.rbegin(), special_suffix.rend(), tokens.rbegin());
  if (!has_suffix) tokens.insert(tokens.end(), special_suffix.begin(), special_suffix.end());
  if (!has_prefix) replace_leading_tokens(window, 0, prefix_tokens);
}

Prompt::TextChunk Prompt::find_longest_chunk(std::string_view text, int target_token_count,
                                             Overflow overflow) const {
  for (std::size_t token_count = std::size_t{0} + target_token_count +
                                 (target_token_count == max_text_tokens_ ? token_margin : 0);
       ;) {
    std::string_view chunk_text =
        (overflow == Overflow::truncate_left ? get_token_suffix : get_token_prefix)(
            tokenizer_, text, token_count);
    if (overflow == Overflow::split) chunk_text = trim_partial_word(chunk_text, text);
    Window window = make_window(chunk_text);
    const int excess_count = count_tokens(window) - max_tokens_;
    window.is_complete = chunk_text.size() == text.size();
    if (excess_count <= 0) return {std::move(window), chunk_text.size()};
    if (token_count == 1) {
      fail("the limit of {} tokens is too small for one character of the text; increase it",
           max_tokens_);
    }
    const std::size_t excess_per_span =
        ceil_div(excess_count, static_cast<int>(window.text_spans.size()));
    token_count -= std::min(excess_per_span, token_count - 1);
  }
}

Window Prompt::truncate_to_tokens(std::string_view text) const {
  Window window = make_window(text);
  const int excess_count = std::max(count_tokens(window) - max_tokens_, 0);
  window.is_complete = excess_count == 0;
  TokenSpan& text_span = window.text_spans[0];
  window.tokens.erase(window.tokens.begin() + text_span.end - excess_count,
                      window.tokens.begin() + text_span.end);
  text_span.end -= excess_count;
  text_span.begin = std::min(text_span.begin, text_span.end);
  return window;
}

// Windows get equal token counts, since a short last window would give a poor vector.
std::vector<Window> Prompt::split_into_windows(std::string_view text) const {
  std::vector<Window> windows;
  int remaining_token_count = static_cast<int>(tokenizer_.encode(text).size());
  int total_token_count = 0;
  while (!text.empty()) {
    const int target_token_count =
        remaining_token_count <= max_text_tokens_
            ? max_text_tokens_
            : ceil_div(remaining_token_count, ceil_div(remaining_token_count, max_text_tokens_));
    TextChunk chunk = find_longest_chunk(text, target_token_count, Overflow::split);
    text.remove_prefix(chunk.byte_count);
    remaining_token_count -= count_text_tokens(chunk.window);
    total_token_count += count_text_tokens(chunk.window);
    // Skip a window that holds only whitespace trimmed by the chat template, unless it is the only
    // window.
    if (count_text_tokens(chunk.window) > 0 || (text.empty() && windows.empty())) {
      windows.push_back(std::move(chunk.window));
    }
  }
  if (total_token_count == 0) return windows;
  for (Window& window : windows) {
    window.is_complete = windows.size() == 1;
    window.weight =
        static_cast<float>(count_text_tokens(window)) / static_cast<float>(total_token_count);
  }
  return windows;
}

}  // namespace forevec
