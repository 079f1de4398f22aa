#pragma once

#include <map>
#include <vector>

#include "backends/cpu/operations.h"
#include "backends/cpu/packing.h"
#include "model/batch_layout.h"
#include "model/model_config.h"
#include "model/weights.h"

namespace forevec::cpu {

// Computes the transform for activations distributed like `inputs` that feed `linears`. The
// component along the first row of `inputs` stays in f32.
ActivationTransform compute_activation_transform(const Matrix& inputs,
                                                 const std::vector<const LinearWeights*>& linears);

// A layer's outputs, with one row per token.
struct SiteOutputs {
  Matrix attention, aligned, hidden;
};

struct CalibratedLayer {
  ActivationTransforms transforms;
  SharedBytes f32_layer;  // Packed.
  SiteOutputs outputs;
};

// Runs the calibration text through the model in f32, one layer at a time, to compute the int8
// activation transform of each linear layer.
class Calibration {
 public:
  Calibration(const ModelConfig& config, const Weights& weights, const std::vector<Token>& tokens,
              int thread_count);

  // Must be called for the layers in order.
  CalibratedLayer calibrate_next_layer(const LayerWeights& weights);

  [[nodiscard]] const BatchLayout& get_layout() const { return layout_; }

  // The next layer's input.
  [[nodiscard]] Matrix get_hidden_state() const { return hidden_states_.to_matrix(); }

 private:
  // Records each linear layer's input.
  struct Observer : Operations {
    using Operations::Operations;
    Input prepare_linear_input(const Linear& linear, const Activations& x, const Norm* norm);

    std::map<const Linear*, Matrix> inputs;
  };

  const ModelConfig& config_;
  Workspace workspace_;
  Observer observer_;
  LayerPacker packer_;
  Batch batch_;
  BatchLayout layout_;
  Activations hidden_states_;
  int layer_index_ = 0;
};

}  // namespace forevec::cpu
