#pragma once

#include <cstdint>
#include <vector>

#include "backends/torch/plugin/tensors.h"

namespace forevec::libtorch {

// Each row's mask is a window into one long random mask, at an offset derived from the row's key.
// That takes one hash per row and one gather, and gives the same mask on every device.
class Dropout {
 public:
  Dropout(const DeviceContext& device_context, float rate, std::uint64_t seed, int width);

  [[nodiscard]] Tensor operator()(const Tensor& x, const std::vector<std::uint64_t>& keys) const;

 private:
  const DeviceContext& device_context_;
  Tensor windows_;
};

}  // namespace forevec::libtorch
