#pragma once

#include <cstddef>
#include <span>

#include "backends/cpu/kernels.h"
#include "model/weights.h"

namespace forevec::cpu {

// The transform applied to a linear layer's input before int8 quantization; the weights hold its
// inverse. Layers that share an input share one transform.
template <class Floats>
struct BasicActivationTransform {
  Floats sink;               // A direction that is subtracted from each row and computed in f32.
  Floats sink_projection;    // Its dot product with a row is the coefficient of `sink`.
  Floats smoothing_factors;  // Per-channel scales, applied before the Hadamard transform.
};

// A packed linear layer, zero-padded to a multiple of `block_size` inputs and `tile_columns`
// outputs.
struct Linear {
  int output_count = 0;
  std::span<const std::byte> tiles;
  std::span<const EpilogueParameters> epilogues;               // One per tile.
  BasicActivationTransform<std::span<const float>> transform;  // For int8 only.
  bool is_f32_fallback = false;  // Packed in f32 within an int8 model.
};

using PreparedLayer = LayerParameters<Norm, Linear>;

}  // namespace forevec::cpu
