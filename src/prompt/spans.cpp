#include "prompt/spans.h"

#include <algorithm>
#include <span>
#include <vector>

namespace forevec {
namespace {

// Truncating a text changes only the tokens near the boundary.
constexpr std::size_t span_token_margin = 16;

std::size_t sum_token_widths(const Tokenizer& tokenizer, std::span<const Token> tokens) {
  std::size_t width = 0;
  for (const Token token : tokens) width += tokenizer.get_token_width(token);
  return width;
}

// The tokens of a prompt's byte range between special tokens.
class EncodedRange {
 public:
  EncodedRange(const Tokenizer& tokenizer, std::string_view prompt, ByteRange byte_range)
      : tokenizer_(tokenizer),
        prompt_(prompt),
        byte_range_(byte_range),
        tokens_(encode_prefix(byte_range.end)) {}

  [[nodiscard]] const std::vector<Token>& tokens() const { return tokens_; }

  // Returns the number of tokens that end at or before `byte_offset`, and the number that start
  // before it. A token that straddles the offset counts only in the second.
  [[nodiscard]] TokenSpan count_tokens_before(std::size_t byte_offset) const {
    const int total_count = static_cast<int>(tokens_.size());
    if (byte_offset <= byte_range_.begin) return {};
    if (byte_offset >= byte_range_.end) return {total_count, total_count};

    // Only the tokens changed by the truncation need to be measured.
    const std::vector<Token> prefix_tokens = encode_prefix(byte_offset);
    const auto first_mismatch = std::ranges::mismatch(prefix_tokens, tokens_).in1;
    const std::size_t boundary_width =
        sum_token_widths(tokenizer_, {first_mismatch, prefix_tokens.end()});
    int token_count = static_cast<int>(first_mismatch - prefix_tokens.begin());
    std::size_t width = 0;
    while (token_count < total_count && width < boundary_width)
      width += tokenizer_.get_token_width(tokens_[token_count++]);
    return {width > boundary_width ? token_count - 1 : token_count, token_count};
  }

 private:
  [[nodiscard]] std::vector<Token> encode_prefix(std::size_t end) const {
    return tokenizer_.encode(prompt_.substr(byte_range_.begin, end - byte_range_.begin),
                             byte_range_.begin == 0);
  }

  const Tokenizer& tokenizer_;
  std::string_view prompt_;
  ByteRange byte_range_;
  std::vector<Token> tokens_;
};

enum class TextEnd : bool { first, last };

// Returns at most `size` bytes from one end of `text`, without splitting a UTF-8 sequence.
std::string_view clip_utf8(std::string_view text, std::size_t size, TextEnd side) {
  if (size >= text.size()) return text;
  const auto is_continuation_byte = [&](std::size_t offset) {
    return offset < text.size() && (text[offset] & 0xC0) == 0x80;
  };
  while (is_continuation_byte(side == TextEnd::first ? size : text.size() - size)) --size;
  return side == TextEnd::first ? text.substr(0, size) : text.substr(text.size() - size);
}

std::string_view get_covered_text(const Tokenizer& tokenizer, std::string_view text,
                                  std::size_t token_count, TextEnd side) {
  std::string_view sample_text;
  std::vector<Token> tokens;
  for (std::size_t size = 6 * (token_count + span_token_margin);
       tokens.size() < token_count + span_token_margin && sample_text.size() < text.size();
       size *= 2) {
    sample_text = clip_utf8(text, size, side);
    tokens = tokenizer.encode(sample_text);
  }
  if (tokens.size() <= token_count) return text;

  const std::span<const Token> token_span(tokens);
  const std::size_t width =
      sum_token_widths(tokenizer, side == TextEnd::first ? token_span.first(token_count)
                                                         : token_span.last(token_count));
  std::size_t max_fitting_size = 0;
  std::size_t min_excessive_size = sample_text.size();
  const auto try_size = [&](std::size_t size) {
    if (size <= max_fitting_size || size >= min_excessive_size) return;
    const bool is_within_width =
        sum_token_widths(tokenizer, tokenizer.encode(clip_utf8(sample_text, size, side))) <= width;
    (is_within_width ? max_fitting_size : min_excessive_size) = size;
  };
  // One of these sizes ends the binary search, unless a normalizer changed the text.
  for (const std::size_t size : {width, width + 4, width + 1, width - 1}) try_size(size);
  while (min_excessive_size - max_fitting_size > 1)
    try_size(max_fitting_size + (min_excessive_size - max_fitting_size) / 2);

  std::string_view covered_text = clip_utf8(text, max_fitting_size, side);
  for (std::size_t size = 1; covered_text.empty(); ++size)
    covered_text = clip_utf8(text, size, side);
  return covered_text;
}

}  // namespace

Window tokenize(const Tokenizer& tokenizer, const RenderedPrompt& rendered) {
  Window window{.text_spans = std::vector<TokenSpan>(rendered.text_spans.size())};
  const auto append_range = [&](ByteRange byte_range) {
    const EncodedRange encoded_range(tokenizer, rendered.string, byte_range);
    window.tokens.insert(window.tokens.end(), encoded_range.tokens().begin(),
                         encoded_range.tokens().end());
    for (std::size_t span_index = 0; span_index < rendered.text_spans.size(); ++span_index) {
      window.text_spans[span_index].begin +=
          encoded_range.count_tokens_before(rendered.text_spans[span_index].begin).begin;
      window.text_spans[span_index].end +=
          encoded_range.count_tokens_before(rendered.text_spans[span_index].end).end;
    }
  };

  std::size_t consumed_bytes = 0;
  for (const SpecialToken& special_token :
       tokenizer.find_special_tokens(rendered.string, rendered.user_spans)) {
    append_range({consumed_bytes, special_token.byte_range.begin});
    window.tokens.push_back(special_token.token);
    // `special_token.byte_range` may include stripped whitespace that belongs to the text.
    const std::size_t byte_offset = rendered.string.find(tokenizer.id_to_token(special_token.token),
                                                         special_token.byte_range.begin);
    for (std::size_t span_index = 0; span_index < rendered.text_spans.size(); ++span_index) {
      if (byte_offset >= rendered.text_spans[span_index].begin) continue;
      ++window.text_spans[span_index].begin;
      ++window.text_spans[span_index].end;
    }
    consumed_bytes = special_token.byte_range.end;
  }
  append_range({consumed_bytes, rendered.string.size()});
  return window;
}

EncodedPrefix encode_prefix(const Tokenizer& tokenizer, std::string_view text,
                            std::size_t token_count) {
  // WordPiece encodes a word over 100 characters as one token, but its prefix as up to 100 tokens.
  const std::size_t min_count = token_count + 100 + span_token_margin;
  EncodedPrefix prefix;
  for (std::size_t size = 6 * min_count;
       prefix.tokens.size() < min_count && prefix.text.size() < text.size(); size *= 2) {
    prefix.text = clip_utf8(text, size, TextEnd::first);
    prefix.tokens = tokenizer.encode(prefix.text);
  }
  return prefix;
}

std::string_view get_token_prefix(const Tokenizer& tokenizer, std::string_view text,
                                  std::size_t token_count) {
  return get_covered_text(tokenizer, text, token_count, TextEnd::first);
}

std::string_view get_token_suffix(const Tokenizer& tokenizer, std::string_view text,
                                  std::size_t token_count) {
  return get_covered_text(tokenizer, text, token_count, TextEnd::last);
}

}  // namespace forevec
