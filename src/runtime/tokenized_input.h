#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "forevec/types.h"
#include "recipe/recipe.h"

namespace forevec {

// Requests one vector from a sequence: the mean at `site` over `layers` and `positions`.
struct PoolingRequest {
  Site site = Site::hidden;
  std::span<const int> layers;       // Ascending. Points into the input's recipe.
  std::vector<int> positions;        // Ascending. A repeated position is counted each time.
  std::vector<float> pooled_vector;  // Empty until the sequence has run.
  bool is_max_pooled = false;        // Over the positions, after the mean over the layers.
};

// One decoder input: a window of a text in a template.
struct Sequence {
  std::vector<Token> tokens;
  std::vector<PoolingRequest>
      pooling_requests;         // One per readout, or one per layer for a readout with a router.
  float weight = 1;             // Its weight in the input's mean vector.
  TokenSpan text_span;          // The tokens of the last occurrence of the text.
  int prefix_length = 0;        // The number of tokens before the first occurrence of the text.
  int example_token_count = 0;  // Leading few-shot example tokens, served by the prefix cache.
  std::vector<std::uint8_t> token_types;  // Empty, or one for each token. Only encoders read them.

  // Excludes the few-shot example tokens.
  [[nodiscard]] int count_tokens() const {
    return static_cast<int>(tokens.size()) - example_token_count;
  }
};

// The sequences that produce one vector. An empty text has none.
struct TokenizedInput {
  std::shared_ptr<const Recipe> recipe;
  std::vector<Sequence> sequences;
  int dimensions = 0;
  bool is_complete = true;  // False if the text was split or truncated.

  [[nodiscard]] int count_tokens() const;

  // The next two functions require every sequence to have run. They throw InputError if the model's
  // output is not finite.

  // Returns each pooling request's weighted mean over the sequences; empty for an empty text.
  [[nodiscard]] std::vector<std::vector<float>> average_pooled_vectors() const;

  // Returns the final vector; zeros for an empty text.
  [[nodiscard]] std::vector<float> postprocess(bool normalize = true) const;
};

// Returns the softmax weight that `router` assigns to each of `layer_vectors`.
std::vector<float> compute_layer_weights(const std::vector<Dense>& router,
                                         std::span<const std::vector<float>> layer_vectors);

}  // namespace forevec
