#pragma once

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "support/temporary_directory.h"
#include "tokenizer/tokenizer.h"

namespace forevec::test {

// A SentencePiece-style tokenizer with a few merges. Other characters use byte fallback.
struct TinyTokenizer {
  std::string prepend_scheme = "first";
  std::string normalizer = "null";
  bool adds_eos = false;
  bool strips_whitespace = false;  // The token <end> strips whitespace on both sides.
  std::string config = R"({"bos_token": "<s>", "eos_token": "</s>"})";

  [[nodiscard]] std::string make_tokenizer_json() const {
    std::vector<std::string> vocabulary;
    const auto add_token = [&](std::string_view token) {
      vocabulary.push_back(fmt::format(R"("{}": {})", token, vocabulary.size()));
    };
    std::vector<std::string> special_tokens;
    for (const std::string_view token : {"<s>", "</s>", "<end>"}) {
      special_tokens.push_back(fmt::format(
          R"({{"id": {0}, "content": "{1}", "single_word": false, "lstrip": {2}, "rstrip": {2},
 "normalized": false, "special": true}})",
          vocabulary.size(), token, strips_whitespace && token == "<end>"));
      add_token(token);
    }
    for (int byte = 0; byte < 256; ++byte) add_token(fmt::format("<0x{:02X}>", byte));
    for (const char character : std::string_view("abcdefghijklmnopqrstuvwxyz.:'<>/{}"))
      add_token({&character, 1});
    add_token("▁");
    add_token("é");
    std::vector<std::string> merges;
    for (const auto& [left, right] : std::vector<std::pair<std::string, std::string>>{{"▁", "t"},
                                                                                      {"h", "e"},
                                                                                      {"▁t", "he"},
                                                                                      {"▁", "a"},
                                                                                      {"a", "t"},
                                                                                      {".", "'"},
                                                                                      {"'", "a"}}) {
      merges.push_back(fmt::format(R"("{} {}")", left, right));
      add_token(left + right);
    }
    const std::string eos = R"(, {"SpecialToken": {"id": "</s>", "type_id": 0}})";
    return fmt::format(
        R"({{"version": "1.0", "added_tokens": [{0}], "normalizer": {1},
 "truncation": {{"direction": "Right", "max_length": 3, "strategy": "LongestFirst", "stride": 0}},
 "padding": {{"strategy": {{"Fixed": 64}}, "direction": "Left", "pad_id": 1, "pad_type_id": 0,
  "pad_token": "</s>", "pad_to_multiple_of": null}},
 "pre_tokenizer": {{"type": "Metaspace", "replacement": "▁", "prepend_scheme": "{2}", "split": false}},
 "post_processor": {{"type": "TemplateProcessing",
  "single": [{{"SpecialToken": {{"id": "<s>", "type_id": 0}}}}, {{"Sequence": {{"id": "A", "type_id": 0}}}}{3}],
  "pair": [{{"Sequence": {{"id": "A", "type_id": 0}}}}, {{"Sequence": {{"id": "B", "type_id": 1}}}}],
  "special_tokens": {{"<s>": {{"ids": [0]}}, "</s>": {{"ids": [1]}}}}}},
 "decoder": {{"type": "Sequence", "decoders": [
  {{"type": "Replace", "pattern": {{"String": "▁"}}, "content": " "}}, {{"type": "ByteFallback"}},
  {{"type": "Fuse"}}]}},
 "model": {{"type": "BPE", "byte_fallback": true, "vocab": {{{4}}}, "merges": [{5}]}}}})",
        fmt::join(special_tokens, ", "), normalizer, prepend_scheme, adds_eos ? eos : "",
        fmt::join(vocabulary, ", "), fmt::join(merges, ", "));
  }

  [[nodiscard]] Tokenizer load() const {
    const TemporaryDirectory directory;
    directory.write("tokenizer.json", make_tokenizer_json());
    directory.write("tokenizer_config.json", config);
    return Tokenizer(directory.path());
  }
};

// Returns the token strings, separated by spaces.
inline std::string format_tokens(const Tokenizer& tokenizer, std::span<const Token> tokens) {
  std::string result;
  for (const Token token : tokens)
    result += (result.empty() ? "" : " ") + tokenizer.id_to_token(token);
  return result;
}

}  // namespace forevec::test
