#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/matrix.h"
#include "forevec/embedder.h"

namespace forevec {

// Stored in the cache and in saved clusters, so it must not change.
std::uint64_t hash_text(std::string_view text);

// The texts under one instruction.
struct EmbeddedTexts {
  Matrix vectors;
  std::vector<std::vector<AnswerWord>> answers;  // One list per text, which may be empty.
};

// Embeds distinct texts under each instruction of `request`. Results are cached per text and
// instruction as they are computed, so only new texts are embedded, wherever they are in `texts`.
// Throws as `Embedder::embed` does.
std::vector<EmbeddedTexts> embed_with_cache(const Embedder& embedder,
                                            std::span<const std::string> texts,
                                            const Request& request);

}  // namespace forevec
