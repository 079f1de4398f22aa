#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

#include "backends/cpu/gemm_kernel.h"
#include "backends/cpu/linear.h"
#include "base/cache.h"
#include "model/model_config.h"
#include "model/weights.h"

namespace forevec::cpu {

// The vectors are padded to a multiple of `block_size`.
using ActivationTransform = BasicActivationTransform<std::vector<float>>;
using ActivationTransforms = std::map<const LinearWeights*, ActivationTransform>;

// Packs a layer's weights into one contiguous buffer, which can be cached and used without copying.
class LayerPacker {
 public:
  LayerPacker(Precision precision, int thread_count);

  // Identifies the packed format: layers are interchangeable only if it is equal.
  std::string describe_format(const ModelConfig& config);

  // `transforms` is used only for int8.
  SharedBytes pack(const LayerWeights& weights, const ActivationTransforms& transforms);
  SharedBytes pack(const LinearWeights& weights, const ActivationTransform& transform);

 private:
  class Writer;

  Precision precision_;
  GemmKernels gemm_kernels_;
};

// These return views into `bytes`, a result of `LayerPacker::pack`.
PreparedLayer unpack_layer(std::span<const std::byte> bytes);
Linear unpack_linear(std::span<const std::byte> bytes);

// Like `unpack_layer`, for an f32 layer within an int8 model.
PreparedLayer unpack_f32_fallback(std::span<const std::byte> bytes);

}  // namespace forevec::cpu
