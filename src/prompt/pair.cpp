#include "prompt/pair.h"

#include <algorithm>
#include <array>

#include "base/fail.h"
#include "ffi/utf8.h"
#include "prompt/spans.h"

namespace forevec {

EncodedPair encode_pair(const Tokenizer& tokenizer, std::string_view first, std::string_view second,
                        int max_tokens) {
  require_utf8(first, "the query");
  require_utf8(second, "the text");
  const auto template_items = tokenizer.get_pair_template();
  // The template has one item for each text, and each text needs a token.
  if (max_tokens < std::ssize(template_items)) {
    fail("max_tokens={} is too small for a pair of texts, which needs at least {}", max_tokens,
         template_items.size());
  }
  const std::size_t max_text_tokens = max_tokens - (template_items.size() - 2);
  std::array texts{encode_prefix(tokenizer, first, max_text_tokens).tokens,
                   encode_prefix(tokenizer, second, max_text_tokens).tokens};
  // With an odd `max_text_tokens`, the longer text gets the extra token. Only the full texts show
  // which is longer.
  if (max_text_tokens % 2 != 0 && std::min(texts[0].size(), texts[1].size()) > max_text_tokens) {
    texts = {tokenizer.encode(first), tokenizer.encode(second)};
  }

  EncodedPair pair{.is_truncated = texts[0].size() + texts[1].size() > max_text_tokens};
  if (pair.is_truncated) {
    const std::size_t shorter_index = texts[0].size() > texts[1].size() ? 1 : 0;
    texts[shorter_index].resize(std::min(texts[shorter_index].size(), max_text_tokens / 2));
    texts[1 - shorter_index].resize(max_text_tokens - texts[shorter_index].size());
  }
  for (auto text = texts.begin(); const auto& [token, token_type] : template_items) {
    if (token) {
      pair.tokens.push_back(*token);
    } else {
      pair.tokens.append_range(*text++);
    }
    pair.token_types.resize(pair.tokens.size(), token_type);
  }
  return pair;
}

}  // namespace forevec
