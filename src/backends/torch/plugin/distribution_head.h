#pragma once

#include <optional>

#include "backends/torch/plugin/tensors.h"
#include "model/engine.h"
#include "model/model_config.h"
#include "model/weights.h"

namespace forevec::libtorch {

// Computes Site::distribution and next tokens from final hidden states. The constructor uploads the
// LM head, so create it on first use.
class DistributionHead {
 public:
  DistributionHead(const DeviceContext& device_context, const ModelConfig& config,
                   const Weights& weights);

  // `hidden_states` has shape (rows, hidden_size), after the final norm, in any floating dtype. The
  // result has the same shape, in f32 on the same device.
  [[nodiscard]] Tensor project(const Tensor& hidden_states) const;

  // Implements Engine::predict_tokens.
  [[nodiscard]] TokenPredictions predict_tokens(const Tensor& hidden_states, int token_count,
                                                int top_k) const;

 private:
  std::optional<float> logit_softcap_;
  Tensor matrix_;
  Tensor sketch_offsets_, sketch_tokens_, sketch_weights_;
};

// Returns the LM head with shape (vocab_size, hidden_size), in `device_context.dtype`.
Tensor load_output_embedding(const DeviceContext& device_context, const ModelConfig& config,
                             const Weights& weights);

// Returns f32 logits, with the soft cap applied.
Tensor compute_logits(const Tensor& hidden_states, const Tensor& output_embedding,
                      std::optional<float> logit_softcap);

}  // namespace forevec::libtorch
