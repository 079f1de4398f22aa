#pragma once

#include "backends/torch/plugin/layers.h"
#include "backends/torch/plugin/tensors.h"
#include "model/model_config.h"

// Row-wise functions. The majority have a custom backward pass, since autograd's would make several
// times as many passes over memory.
namespace forevec::libtorch {

// `x` is f32, with the same width as `norm.weight`.
Tensor normalize(NormKind kind, float epsilon, const Norm& norm, const Tensor& x);

// `rope_table` has each row's cosines, then its sines.
Tensor rotate_heads(const Tensor& x, const Tensor& rope_table, int head_size);

Tensor activate(Activation activation, const Tensor& x);

// activation(gate) * up
Tensor apply_gated_activation(Activation activation, const Tensor& gate, const Tensor& up);

}  // namespace forevec::libtorch
