#pragma once

#include <span>
#include <vector>

#include "base/matrix.h"
#include "runtime/tokenized_input.h"

namespace forevec {

// The contribution of one layer of one readout: dot(pooled vector, `direction`).
struct LinearTerm {
  int readout_index = 0;
  int request_index = 0;
  int layer = 0;
  std::vector<float> direction;
};

struct LinearDecomposition {
  std::vector<LinearTerm> terms;  // Ordered by pooling request, then layer.
  float constant_term = 0;        // From centering and the linear layers' biases.
};

// Decomposes dot(embedding, `target`) into a sum of terms. Postprocessing is affine once every
// norm, router weight and ratio tanh(x) / x is fixed at its value for this input.
LinearDecomposition decompose_similarity(const TokenizedInput& tokenized_input,
                                         const ModelConfig& model_config,
                                         std::vector<float> target);

// Returns the sum of the rows of `matrix`, weighted by `weights`.
std::vector<float> sum_weighted_rows(const Matrix& matrix, std::span<const float> weights);

}  // namespace forevec
