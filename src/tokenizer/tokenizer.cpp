#include "tokenizer/tokenizer.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <forevec-bridge/src/tokenizer.rs.h>

#include <algorithm>
#include <cstdint>
#include <utility>

#include "base/digest.h"
#include "base/file.h"
#include "ffi/call.h"
#include "ffi/utf8.h"
#include "tokenizer/tokenizer_config.h"

namespace forevec {
namespace {

constexpr std::uint64_t max_tokenizer_file_size = std::uint64_t{256} << 20;
constexpr std::string_view tokenizer_error_context = "the tokenizer failed";

std::string read_tokenizer_json(const std::filesystem::path& path) {
  if (!std::filesystem::exists(path)) {
    fail("{} is missing. Load the tokenizer with Transformers and save it to generate this file",
         path.string());
  }
  std::string content = read_file(path, max_tokenizer_file_size);
  if (content.starts_with("version https://git-lfs")) {
    fail("{} is a Git LFS pointer, not the file itself. Run `git lfs pull`", path.string());
  }
  return content;
}

// For these model types, Transformers uses tokenizer.json unchanged, regardless of
// "tokenizer_class".
bool ignores_tokenizer_class(const std::filesystem::path& directory) {
  const auto path = directory / "config.json";
  if (!std::filesystem::exists(path)) return false;
  const auto type = Json::read(path).get<std::string>("model_type", "");
  return type == "mistral" || type == "phi3";
}

ffi::TokenizerClass read_tokenizer_class(const std::filesystem::path& directory,
                                         const Json& config) {
  std::string name =
      ignores_tokenizer_class(directory) ? "" : config.get<std::string>("tokenizer_class", "");
  if (name.ends_with("Fast")) name.resize(name.size() - 4);
  const auto do_lower_case = config.find("do_lower_case");
  const auto module_path = directory / "sentence_bert_config.json";
  return {.name = name,
          .add_prefix_space = config.get("add_prefix_space", true),
          .legacy = config.get("legacy", false),
          .do_lower_case = do_lower_case ? do_lower_case->format_excerpt() : "",
          .adds_lowercase = std::filesystem::exists(module_path) &&
                            Json::read(module_path).get("do_lower_case", false)};
}

std::vector<Token> to_token_vector(const rust::Vec<Token>& ids) {
  return {ids.data(), ids.data() + ids.size()};
}

rust::Str to_rust_str(std::string_view text) {
  require_utf8(text, "the text");
  return {text.data(), text.size()};
}

}  // namespace

struct Tokenizer::State {
  rust::Box<ffi::Tokenizer> rust_tokenizer;
  std::vector<Token> prefix_tokens;
  std::vector<Token> suffix_tokens;
  std::vector<Token> special_tokens;  // Sorted.
  std::vector<PairTemplateItem> pair_template;
  std::optional<Token> eos;
  std::size_t size = 0;
  std::string digest;
};

Tokenizer::Tokenizer(const std::filesystem::path& directory) {
  const auto path = directory / "tokenizer.json";
  const std::string tokenizer_json = read_tokenizer_json(path);
  const Json config = read_tokenizer_config(directory);
  const ffi::TokenizerClass tokenizer_class = read_tokenizer_class(directory, config);

  State state = call_rust("cannot load " + path.string(), [&] {
    State loaded_state{.rust_tokenizer =
                           ffi::read_tokenizer(to_rust_bytes(tokenizer_json), tokenizer_class)};
    loaded_state.prefix_tokens = to_token_vector(loaded_state.rust_tokenizer->get_prefix_tokens());
    loaded_state.suffix_tokens = to_token_vector(loaded_state.rust_tokenizer->get_suffix_tokens());
    loaded_state.special_tokens =
        to_token_vector(loaded_state.rust_tokenizer->list_special_tokens());
    for (const auto [id, type_id] : loaded_state.rust_tokenizer->get_pair_template()) {
      loaded_state.pair_template.push_back({id < 0 ? std::nullopt : std::optional(id), type_id});
    }
    loaded_state.size = loaded_state.rust_tokenizer->get_vocab_size();
    if (const auto name = find_special_token(config, "eos_token")) {
      if (const Token id = loaded_state.rust_tokenizer->token_to_id(*name); id >= 0)
        loaded_state.eos = id;
    }
    return loaded_state;
  });
  std::ranges::sort(state.special_tokens);

  // E5-Mistral requests its EOS suffix only through this setting.
  if (config.get("add_eos_token", false) && state.suffix_tokens.empty()) {
    if (!state.eos) config.at("add_eos_token").reject("needs an \"eos_token\" in the vocabulary");
    state.suffix_tokens.push_back(*state.eos);
  }

  state.digest = forevec::compute_digest(
      fmt::format("{} {} {} {} {}", forevec::compute_digest(tokenizer_json),
                  std::string(tokenizer_class.name), tokenizer_class.add_prefix_space,
                  tokenizer_class.legacy, fmt::join(state.suffix_tokens, ",")));
  // These settings are appended only where they apply, so that other digests are unchanged.
  if (tokenizer_class.adds_lowercase) state.digest += " lowercase";
  if (const std::string name(tokenizer_class.name);
      name.ends_with("BertTokenizer") || name == "MPNetTokenizer") {
    state.digest += std::string(tokenizer_class.do_lower_case);
  }
  state_ = std::make_shared<const State>(std::move(state));
}

std::vector<Token> Tokenizer::encode(std::string_view text, bool is_sequence_start) const {
  return to_token_vector(call_rust(tokenizer_error_context, [&] {
    return state_->rust_tokenizer->encode(to_rust_str(text), is_sequence_start);
  }));
}

std::vector<SpecialToken> Tokenizer::find_special_tokens(
    std::string_view text, std::span<const ByteRange> literal_ranges) const {
  std::vector<std::size_t> range_bounds;
  for (const ByteRange range : literal_ranges)
    range_bounds.insert(range_bounds.end(), {range.begin, range.end});
  const auto added_tokens = call_rust(tokenizer_error_context, [&] {
    return state_->rust_tokenizer->find_added_tokens(to_rust_str(text),
                                                     {range_bounds.data(), range_bounds.size()});
  });
  std::vector<SpecialToken> special_tokens;
  for (const ffi::AddedToken& token : added_tokens) {
    if (is_special(token.id)) special_tokens.push_back({token.id, {token.begin, token.end}});
  }
  return special_tokens;
}

std::size_t Tokenizer::get_token_width(Token token) const {
  return call_rust(tokenizer_error_context,
                   [&] { return state_->rust_tokenizer->get_token_width(token); });
}

std::span<const Token> Tokenizer::get_prefix_special_tokens() const {
  return state_->prefix_tokens;
}
std::span<const Token> Tokenizer::get_suffix_special_tokens() const {
  return state_->suffix_tokens;
}
std::span<const PairTemplateItem> Tokenizer::get_pair_template() const {
  return state_->pair_template;
}
std::optional<Token> Tokenizer::eos() const { return state_->eos; }

std::string Tokenizer::decode(std::span<const Token> tokens) const {
  return std::string(call_rust(tokenizer_error_context, [&] {
    return state_->rust_tokenizer->decode({tokens.data(), tokens.size()});
  }));
}

std::string Tokenizer::id_to_token(Token token) const {
  return std::string(call_rust(tokenizer_error_context,
                               [&] { return state_->rust_tokenizer->id_to_token(token); }));
}

bool Tokenizer::is_special(Token token) const {
  return std::ranges::binary_search(state_->special_tokens, token);
}

std::size_t Tokenizer::size() const { return state_->size; }
std::string Tokenizer::digest() const { return state_->digest; }

}  // namespace forevec
