#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/core/grad_mode.h>

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "backends/torch/plugin.h"
#include "base/matrix.h"
#include "model/batch.h"

namespace forevec::libtorch {

using at::Tensor;
using Tensors = std::vector<Tensor>;

// The device and dtype of tensors. The residual stream, norms, RoPE and losses are f32 regardless
// of `dtype`.
struct DeviceContext {
  explicit DeviceContext(const DeviceOptions& device_options);

  // PyTorch's thread count is set per calling thread.
  void apply_thread_count() const;
  [[nodiscard]] std::string describe_hardware() const;

  // These copy their argument to `device`.
  [[nodiscard]] Tensor upload(std::span<const float> values) const;
  [[nodiscard]] Tensor upload(const Matrix& matrix) const;
  // Transfers `matrix` in its own type, and converts it to `type` on the device.
  [[nodiscard]] Tensor upload(const TypedMatrix& matrix, at::ScalarType type) const;
  [[nodiscard]] Tensor upload_indices(std::span<const int> values,
                                      at::ScalarType type = at::kLong) const;

  // Returns one mean row per pool, in f32.
  [[nodiscard]] Tensor average_rows(const Tensor& x,
                                    const std::vector<PoolingIndices>& pools) const;

  at::Device device;
  at::ScalarType dtype;
  int thread_count;
};

std::vector<float> download(const Tensor& tensor);

// Maps output gradients to input gradients. An undefined tensor means zero.
using BackwardFunction = std::function<Tensors(const Tensors& gradients)>;

// Adds one node to the autograd graph. `forward` runs without gradients and must return new
// tensors, which `backward` must not capture.
Tensors apply_custom_function(const Tensors& inputs, const std::function<Tensors()>& forward,
                              BackwardFunction backward);

// Accumulates gradients into the leaves of `outputs`. Skips outputs that need no gradient or whose
// gradient is undefined.
void backpropagate(const Tensors& outputs, const Tensors& gradients);

}  // namespace forevec::libtorch
