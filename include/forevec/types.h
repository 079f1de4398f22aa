#pragma once

#include <cstdint>
#include <functional>
#include <string_view>

namespace forevec {

using Token = std::int32_t;

/// The hook point in a layer at which a vector is read, in order of computation.
enum class Site : std::uint8_t {
  value,      ///< The value projection, before key-value heads are repeated.
  attention,  ///< The attention-weighted sum of values: the input of the output projection.
  aligned,    ///< The output projection's result, before any norm or residual add.
  hidden,     ///< The layer's output; after the final norm at the model's last layer.
  /// The square root of the next-token distribution, projected to the hidden size. Last layer only.
  distribution,
};

/// The numeric format of the linear layers. Everything else is always f32.
enum class Precision : std::uint8_t { int8, bf16, f32 };

/// Reports the progress of a long task, such as "Downloading model.safetensors". It may throw to
/// cancel the task.
using Progress = std::function<void(std::string_view task, std::int64_t done, std::int64_t total)>;

}  // namespace forevec
