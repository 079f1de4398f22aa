#pragma once

#include <array>
#include <filesystem>
#include <string>
#include <utility>
#include <vector>

#include "forevec/reranker.h"

namespace forevec {

constexpr auto get_enum_entries(ScoreActivation) {
  using enum ScoreActivation;
  return std::array{std::pair(identity, "identity"), std::pair(sigmoid, "sigmoid")};
}

// What sentence-transformers stores about a CrossEncoder. Any of its files may be missing.
struct RerankerConfig {
  ScoreActivation activation = ScoreActivation::sigmoid;
  std::string default_instruction;
  // The true token of the LogitScore module, then its false token if it has one. Empty without it.
  std::vector<Token> answer_tokens;
  bool uses_chat_template = false;
  bool add_generation_prompt = false;
};

// Throws an InputError for a module or an activation function that is not supported.
RerankerConfig read_reranker_config(const std::filesystem::path& directory);

}  // namespace forevec
