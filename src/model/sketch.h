#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "model/model_config.h"

namespace forevec {

// The sparse random projection of Site::distribution, from `ModelConfig::vocab_size` values to
// `ModelConfig::hidden_size`, in CSR form with one row per output dimension. Each token is added to
// one dimension in each quarter of the output with weight +-0.5, which preserves dot products in
// expectation. Stored vectors depend on this mapping, so it must never change.
struct VocabularySketch {
  std::vector<int> offsets;  // Dimension d has the entries from offsets[d] up to offsets[d + 1].
  std::vector<Token> tokens;
  std::vector<float> weights;
};

inline VocabularySketch make_vocabulary_sketch(const ModelConfig& config) {
  constexpr int quarter_count = 4;
  const auto for_each_entry = [&](const auto& visit) {
    std::uint64_t state = 0;  // SplitMix64.
    for (Token token = 0; token < config.vocab_size; ++token) {
      for (int quarter = 0; quarter < quarter_count; ++quarter) {
        std::uint64_t bits = state += 0x9E3779B97F4A7C15;
        bits = (bits ^ (bits >> 30U)) * 0xBF58476D1CE4E5B9;
        bits = (bits ^ (bits >> 27U)) * 0x94D049BB133111EB;
        bits ^= bits >> 31U;
        const int begin = quarter * config.hidden_size / quarter_count;
        const int end = (quarter + 1) * config.hidden_size / quarter_count;
        const int dimension = begin + static_cast<int>((bits >> 1U) % std::max(end - begin, 1));
        visit(dimension, token, bits % 2 == 0 ? 0.5F : -0.5F);
      }
    }
  };

  VocabularySketch sketch{.offsets = std::vector<int>(config.hidden_size + 1)};
  for_each_entry([&](int dimension, Token, float) { ++sketch.offsets[dimension + 1]; });
  for (int dimension = 0; dimension < config.hidden_size; ++dimension) {
    sketch.offsets[dimension + 1] += sketch.offsets[dimension];
  }
  sketch.tokens.resize(sketch.offsets.back());
  sketch.weights.resize(sketch.offsets.back());
  std::vector<int> next_entries = sketch.offsets;
  for_each_entry([&](int dimension, Token token, float weight) {
    const int entry = next_entries[dimension]++;
    sketch.tokens[entry] = token;
    sketch.weights[entry] = weight;
  });
  return sketch;
}

}  // namespace forevec
