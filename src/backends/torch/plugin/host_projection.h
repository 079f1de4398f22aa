#pragma once

#include "backends/torch/plugin/layers.h"
#include "backends/torch/plugin/tensors.h"

namespace forevec::libtorch {

// Computes a projection and its adapter, if any, with the host library's kernels, as one autograd
// node. `x` is dense f32.
Tensor project_on_host(const Linear& linear, const Tensor& x);

}  // namespace forevec::libtorch
