#pragma once

#include <optional>
#include <vector>

#include "backends/torch/plugin.h"
#include "backends/torch/plugin/tensors.h"
#include "model/weights.h"

namespace forevec::libtorch {

// `bias` is undefined if the model has none.
struct Norm {
  Tensor weight, bias;
};

struct Linear {
  // Adds scale * up(down(x)).
  struct Adapter {
    Tensor down, up;
    float scale = 1;
  };

  [[nodiscard]] Tensor operator()(const Tensor& x) const;

  int layer_index = 0;
  LayerComponent component = LayerComponent::query;
  int output_count = 0;
  FrozenLinearKernels* frozen_kernels = nullptr;  // If set, replaces `weight` and `bias`.
  Tensor weight, bias;
  std::optional<Adapter> adapter;
  int first_output = 0;  // The offset in `weight` and `bias`, if they hold fused projections.
};

using DeviceLayer = LayerParameters<Norm, Linear>;

// The loaded layers of a model, and its final norm.
struct DeviceModel {
  std::vector<DeviceLayer> layers;
  Norm final_norm;
};

Norm load_norm(const DeviceContext& device_context, const NormWeights& weights);

// Loads frozen weights. `frozen_kernels` may be null.
DeviceLayer load_layer(const DeviceContext& device_context, const TypedLayerWeights& weights,
                       int layer_index, FrozenLinearKernels* frozen_kernels);

}  // namespace forevec::libtorch
