#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "base/matrix.h"
#include "model/layer.h"
#include "model/typed_matrix.h"

namespace forevec {

struct NormWeights {
  std::vector<float> weight;  // Includes Gemma's offset of 1.
  std::vector<float> bias;    // Empty if there is none.
};

struct LinearWeights {
  Matrix matrix;            // Outputs x inputs.
  std::vector<float> bias;  // Empty if there is none.
};

using LayerWeights = LayerParameters<NormWeights, LinearWeights>;

struct TypedLinearWeights {
  TypedMatrix matrix;
  std::vector<float> bias;
};

using TypedLayerWeights = LayerParameters<NormWeights, TypedLinearWeights>;

// The tables that are added to a token's embedding, and the LayerNorm of the sum. Each is empty if
// the model has none.
struct EmbeddingAddends {
  Matrix positions, token_types;
  NormWeights norm;
};

// A model's weights, in a family-independent form with the shapes given by its ModelConfig. They
// are read on demand, so only one layer needs to be in memory. Reads are thread-safe.
class Weights {
 public:
  virtual ~Weights() = default;

  // Returns a digest of the model's weights and settings.
  [[nodiscard]] virtual std::string compute_digest() const = 0;

  [[nodiscard]] virtual LayerWeights read_layer(int index) const = 0;
  // Empty unless `ModelConfig::has_final_norm`.
  [[nodiscard]] virtual NormWeights read_final_norm() const = 0;

  // The first layer's input for a token: its scaled embedding, plus those of its position and type,
  // through the embedding norm, as far as the model has these. The ids from
  // `ModelConfig::vocab_size` on are the look-ahead tokens, which are not scaled.
  virtual void embed(std::int32_t token, int position, std::span<float> row,
                     int token_type = 0) const = 0;

  // Returns the LM head's rows for `token_count` tokens from `first_token`. Throws if the
  // checkpoint has no LM head.
  [[nodiscard]] virtual Matrix read_output_embedding(std::int32_t first_token,
                                                     int token_count) const = 0;

  // The two parts of `embed`, for a backend that combines them on its device.
  virtual void read_token_embedding(std::int32_t token, std::span<float> row) const = 0;
  [[nodiscard]] virtual const EmbeddingAddends& get_embedding_addends() const = 0;

  // Like `read_layer` and `read_output_embedding`, but a matrix keeps its stored type unless it
  // must be transposed, rescaled or merged with an adapter.
  [[nodiscard]] virtual TypedLayerWeights read_typed_layer(int index) const = 0;
  [[nodiscard]] virtual TypedMatrix read_typed_output_embedding(std::int32_t first_token,
                                                                int token_count) const = 0;
};

}  // namespace forevec
