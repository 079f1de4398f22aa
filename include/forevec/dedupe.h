#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "forevec/embedder.h"

namespace forevec {

/// The model that `forevec dedupe` uses unless another is named.
inline constexpr const char* default_dedupe_model =
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2";

struct DedupeOptions {
  std::string instruction;  ///< May be empty.

  /// The lowest cosine between duplicates, above 0 and at most 1. Without it the threshold is
  /// calibrated for the model and the texts, and texts with conflicting numbers are all kept.
  std::optional<double> threshold;
};

struct Duplicate {
  std::size_t original_index = 0;  ///< An earlier text that is kept.
  double similarity = 0;           ///< Their cosine; 1 if they differ only in case or spacing.
};

struct DedupeResult {
  std::vector<std::optional<Duplicate>> duplicates;  ///< For each text; none if it is kept.
  double threshold = 0;                              ///< The one that was used.
};

/// Finds the texts that repeat an earlier one. Empty texts are kept. A text that exceeds the
/// model's window is embedded in full, whatever the recipe's `overflow`.
[[nodiscard]] DedupeResult dedupe(const Embedder& embedder, std::span<const std::string> texts,
                                  const DedupeOptions& options = {}, const Progress& progress = {});

}  // namespace forevec
