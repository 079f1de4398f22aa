#include "serve/token_ids.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <iterator>
#include <limits>
#include <span>
#include <utility>

#include "ffi/codecs.h"
#include "serve/http_error.h"
#include "serve/limits.h"
#include "serve/request_context.h"

namespace forevec::serve {
namespace {

using TokenIds = std::vector<Token>;
using Decoder = std::function<std::string(const TokenIds&)>;

// The vocabulary is identified from the first ids of the first inputs.
constexpr std::size_t max_sample_count = 16;
constexpr std::size_t max_sample_length = 64;

constexpr Token first_cl100k_special_id = 100'257;

// The prior odds, in bits, that ids which are valid in both vocabularies are cl100k. LangChain is
// the only common client that sends those.
constexpr double langchain_prior_bits = 16;
constexpr double other_client_prior_bits = -8;

std::vector<std::string> read_and_decode(const Json& body, std::string_view key,
                                         const Decoder& decode) {
  const auto decode_list = [&](const Json& ids) {
    if (ids.size() > limits::max_ids_per_input) {
      throw_http_error(HttpStatus::content_too_large, "an input has more than {} token ids",
                       limits::max_ids_per_input);
    }
    return decode(ids.as_list<Token>());
  };
  const auto input = body.find(key);
  if (!input || !input->is_list() || input->size() == 0) return read_texts(body, key);
  if (input->item(0).is_number()) return {decode_list(*input)};

  check_input_count(input->size());
  std::vector<std::string> texts;
  std::size_t byte_count = 0;
  for (const Json& item : input->items()) {
    texts.push_back(item.is_list() ? decode_list(item) : item.as<std::string>());
    byte_count += texts.back().size();
    if (byte_count > limits::max_body_bytes) {
      throw_http_error(HttpStatus::content_too_large,
                       "the token ids decode to more than {} bytes; send smaller requests",
                       limits::max_body_bytes);
    }
  }
  return texts;
}

std::span<const Token> strip_special_tokens(const Tokenizer& tokenizer,
                                            std::span<const Token> ids) {
  while (!ids.empty() && tokenizer.is_special(ids.front())) ids = ids.subspan(1);
  while (!ids.empty() && tokenizer.is_special(ids.back())) ids = ids.first(ids.size() - 1);
  return ids;
}

bool is_text_token(const Tokenizer& tokenizer, Token id) {
  return id >= 0 && std::cmp_less(id, tokenizer.size()) && !tokenizer.is_special(id);
}

// The ids of a request, decoded with one candidate vocabulary.
class DecodedSamples {
 public:
  void add_sample(std::span<const Token> ids, std::string text, TokenIds reencoded_ids) {
    TokenIds original_ids(ids.begin(), ids.end());
    std::ranges::sort(original_ids);
    std::ranges::sort(reencoded_ids);
    TokenIds changed_ids;
    std::ranges::set_difference(original_ids, reencoded_ids, std::back_inserter(changed_ids));
    changed_count_ += changed_ids.size();

    // A client may split a long text anywhere, which changes the ids next to the split.
    constexpr std::string_view replacement = "\uFFFD";
    const bool splits_character = text.starts_with(replacement) || text.ends_with(replacement);
    max_changed_count_ += (ids.size() / 16) + (splits_character ? 3 : 0);
    texts_.push_back(std::move(text));
  }

  // Whether the vocabulary's tokenizer can have produced the ids.
  [[nodiscard]] bool is_canonical() const { return changed_count_ <= max_changed_count_; }
  [[nodiscard]] const std::vector<std::string>& get_texts() const { return texts_; }

 private:
  std::vector<std::string> texts_;
  std::size_t changed_count_ = 0;
  std::size_t max_changed_count_ = 0;
};

// Approximate bits of `texts` under a Zipf law on ids, since frequent tokens have low ids. Real
// text is short under any tokenizer; tokens drawn from the wrong vocabulary are not.
double estimate_code_length(const std::vector<std::string>& texts, const auto& encode) {
  double bit_count = 0;
  for (const std::string& text : texts) {
    for (const Token id : encode(text)) bit_count += std::log2(id + 256.0);
  }
  return bit_count;
}

bool are_cl100k_ids(const std::vector<TokenIds>& samples, const Tokenizer& tokenizer,
                    double prior_bits) {
  DecodedSamples cl100k_samples;
  for (const TokenIds& ids : samples) {
    // Larger vocabularies have ordinary tokens at these ids, so only `prior_bits` decides.
    if (std::ranges::any_of(ids, [](Token id) { return id >= first_cl100k_special_id; })) {
      return prior_bits > 0;
    }
    const std::string text = decode_cl100k(ids);
    cl100k_samples.add_sample(ids, text, encode_cl100k(text));
  }
  if (!cl100k_samples.is_canonical()) return false;

  const auto encode_native = [&](const std::string& text) { return tokenizer.encode(text); };
  DecodedSamples native_samples;
  for (const TokenIds& sample : samples) {
    const auto ids = strip_special_tokens(tokenizer, sample);
    if (!std::ranges::all_of(ids, [&](Token id) { return is_text_token(tokenizer, id); })) {
      return true;
    }
    const std::string text = tokenizer.decode(ids);
    native_samples.add_sample(ids, text, encode_native(text));
  }
  if (!native_samples.is_canonical() || native_samples.get_texts() == cl100k_samples.get_texts())
    return true;
  return estimate_code_length(cl100k_samples.get_texts(), encode_native) <
         estimate_code_length(native_samples.get_texts(), encode_cl100k) + prior_bits;
}

}  // namespace

std::vector<std::string> read_native_inputs(const Json& body, std::string_view key,
                                            const Tokenizer& tokenizer) {
  return read_and_decode(body, key, [&](const TokenIds& all_ids) {
    const auto ids = strip_special_tokens(tokenizer, all_ids);
    for (const Token id : ids) {
      if (is_text_token(tokenizer, id)) continue;
      if (tokenizer.is_special(id)) {
        fail("token id {} is the special token {}, which may only start or end an input", id,
             tokenizer.id_to_token(id));
      }
      fail("token id {} is outside the model's vocabulary of {} tokens", id, tokenizer.size());
    }
    return tokenizer.decode(ids);
  });
}

std::vector<std::string> read_cl100k_inputs(const Json& body, std::string_view key,
                                            const Tokenizer& tokenizer,
                                            std::string_view user_agent) {
  std::vector<TokenIds> samples;
  std::vector<std::string> texts = read_and_decode(body, key, [&](const TokenIds& ids) {
    if (samples.size() < max_sample_count) {
      samples.emplace_back(ids.begin(), ids.begin() + std::min(ids.size(), max_sample_length));
    }
    return decode_cl100k(ids);
  });
  if (samples.empty()) return texts;

  constexpr std::string_view hint =
      "Send strings (in LangChain, check_embedding_ctx_length=False), or send the model's native "
      "token ids to /embed";
  const auto model_name = body.get<std::string>("model", "");
  const std::string encoding = get_tiktoken_encoding(model_name);
  if (!encoding.empty() && encoding != "Cl100kBase") {
    fail("this route reads token ids as cl100k, but tiktoken uses {} for the model name {:?}. {}",
         encoding, model_name, hint);
  }
  // LangChain sends lists of ids through OpenAI's client, and adds no identifying header.
  const bool may_be_langchain =
      user_agent.contains("OpenAI/Python") && body.at(key).item(0).is_list();
  double prior_bits = may_be_langchain ? langchain_prior_bits : other_client_prior_bits;
  if (!encoding.empty()) prior_bits = std::numeric_limits<double>::infinity();
  if (!are_cl100k_ids(samples, tokenizer, prior_bits)) {
    fail("this route reads token ids as cl100k, but these appear to be from another tokenizer. {}",
         hint);
  }
  return texts;
}

}  // namespace forevec::serve
