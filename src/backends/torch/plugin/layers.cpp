#include "backends/torch/plugin/layers.h"

#include <ATen/ops/linear.h>

#include "backends/torch/plugin/host_projection.h"

namespace forevec::libtorch {

Tensor Linear::operator()(const Tensor& x) const {
  if (frozen_kernels != nullptr) return project_on_host(*this, x.contiguous());
  // Trainable tensors are f32 master weights; frozen tensors already have this dtype.
  const auto cast_to_input_dtype = [&](const Tensor& tensor) {
    return tensor.defined() ? tensor.to(x.scalar_type()) : tensor;
  };
  Tensor y = at::linear(x, cast_to_input_dtype(weight), cast_to_input_dtype(bias));
  if (adapter)
    y.addmm_(x.mm(cast_to_input_dtype(adapter->down).t()), cast_to_input_dtype(adapter->up).t(), 1,
             adapter->scale);
  return y;
}

Norm load_norm(const DeviceContext& device_context, const NormWeights& weights) {
  if (weights.weight.empty()) return {};
  return {device_context.upload(weights.weight),
          weights.bias.empty() ? Tensor() : device_context.upload(weights.bias)};
}

DeviceLayer load_layer(const DeviceContext& device_context, const TypedLayerWeights& weights,
                       int layer_index, FrozenLinearKernels* frozen_kernels) {
  const auto upload_linear = [&](LayerComponent component, const TypedLinearWeights& source) {
    Linear result{.layer_index = layer_index,
                  .component = component,
                  .output_count = source.matrix.row_count,
                  .frozen_kernels = frozen_kernels};
    if (frozen_kernels != nullptr) return result;
    result.weight = device_context.upload(source.matrix, device_context.dtype);
    if (!source.bias.empty())
      result.bias = device_context.upload(source.bias).to(device_context.dtype);
    return result;
  };
  const auto upload_norm = [&](LayerComponent, const NormWeights& norm) {
    return load_norm(device_context, norm);
  };
  return transform_layer<DeviceLayer>(weights, upload_norm, upload_linear);
}

}  // namespace forevec::libtorch
