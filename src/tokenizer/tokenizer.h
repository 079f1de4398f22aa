#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "forevec/types.h"

namespace forevec {

// The byte range [begin, end).
struct ByteRange {
  std::size_t begin = 0;
  std::size_t end = 0;
};

// A special token in a string. `byte_range` includes any whitespace that the token strips.
struct SpecialToken {
  Token token = 0;
  ByteRange byte_range;
};

// A special token in the template for a pair of texts or, without `token`, one of the two texts.
struct PairTemplateItem {
  std::optional<Token> token;
  std::uint8_t token_type = 0;
};

// A model's tokenizer. Copies share their state. Thread-safe.
class Tokenizer {
 public:
  // Reads tokenizer.json, and tokenizer_config.json and sentence_bert_config.json if they exist.
  explicit Tokenizer(const std::filesystem::path& directory);

  // Encodes `text` without adding special tokens; special token strings in it are encoded as
  // ordinary text. If `is_sequence_start`, SentencePiece prepends a space.
  [[nodiscard]] std::vector<Token> encode(std::string_view text,
                                          bool is_sequence_start = true) const;

  // Returns the special tokens in `text` outside `literal_ranges`, which must be sorted.
  [[nodiscard]] std::vector<SpecialToken> find_special_tokens(
      std::string_view text, std::span<const ByteRange> literal_ranges) const;

  // Returns the number of bytes of normalized text that `token` represents.
  [[nodiscard]] std::size_t get_token_width(Token token) const;

  // These return the special tokens added before and after a sequence, such as BOS and EOS.
  [[nodiscard]] std::span<const Token> get_prefix_special_tokens() const;
  [[nodiscard]] std::span<const Token> get_suffix_special_tokens() const;

  [[nodiscard]] std::span<const PairTemplateItem> get_pair_template() const;

  // The end-of-sequence token that tokenizer_config.json names.
  [[nodiscard]] std::optional<Token> eos() const;

  [[nodiscard]] std::string decode(std::span<const Token> tokens) const;

  // Returns the vocabulary's string for `token`, such as "Ġthe".
  [[nodiscard]] std::string id_to_token(Token token) const;
  [[nodiscard]] bool is_special(Token token) const;

  // The number of tokens in the vocabulary.
  [[nodiscard]] std::size_t size() const;

  // A digest of everything that determines the token ids.
  [[nodiscard]] std::string digest() const;

 private:
  struct State;
  std::shared_ptr<const State> state_;
};

}  // namespace forevec
