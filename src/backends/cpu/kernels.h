#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

#include "model/model_config.h"

// Single-threaded SIMD kernels, dispatched for the CPU at run time. A row's result never depends on
// other rows.
namespace forevec::cpu {

// The name of the instruction set that the kernels use.
const char* get_simd_target_name();

struct Norm {
  std::span<const float> weight;
  std::span<const float> bias;  // May be empty.
};

// Normalizes each group of `norm.weight.size()` consecutive channels.
void normalize(NormKind kind, float epsilon, const Norm& norm, std::span<const float> input,
               float* output);

// Applies RoPE to each head of `row`. `rope_row` is a row of one of BatchLayout::rope_tables.
void rotate_heads(std::span<const float> rope_row, int head_size, std::span<float> row);

// sum += weight * row
void accumulate(float weight, std::span<const float> row, float* sum);

// Linear layer inputs are zero-padded to a multiple of this size.
constexpr int block_size = 64;

// `a.size()` must be a multiple of `block_size`.
float dot(std::span<const float> a, const float* b);

// Computes (`row` - `sink_coefficient` * `sink`) * `smoothing_factors`, then applies the
// unnormalized Hadamard transform to each block. Returns the maximum magnitude of the result, or
// NaN if it contains one. `row.size()` must be a multiple of `block_size`, and `output` may alias
// `row`.
float smooth_and_rotate(std::span<const float> row, float sink_coefficient, const float* sink,
                        const float* smoothing_factors, float* output);

// Returns the symmetric int8 scale max(`max_abs` / 127, `min_scale`, 1e-30). The lower bound keeps
// 1 / scale finite for an all-zero row. A NaN `max_abs` gives NaN.
inline float compute_int8_scale(float max_abs, float min_scale) {
  return std::max({max_abs / 127, min_scale, 1e-30F});
}

// Computes `output` = round(`row` * `inverse_scale`) + 128. The scaled magnitudes must be at most
// 127, and `row.size()` a multiple of `block_size`.
void quantize(std::span<const float> row, float inverse_scale, std::uint8_t* output);

// Stores `row` as f32 if `element_size` is 4, otherwise rounded to the nearest bf16. `row.size()`
// must be a multiple of `block_size`.
void store_floats(std::span<const float> row, std::size_t element_size, std::byte* output);

// The number of output columns in one GEMM tile.
constexpr int tile_columns = 64;

struct Tile {
  float* values;
  int row_count;
  std::size_t stride;
};

// Per-column parameters that convert a tile's accumulators to outputs. All except `bias` are for
// int8 only.
struct EpilogueParameters {
  std::array<float, tile_columns> bias{};
  std::array<float, tile_columns> weight_scales{};
  std::array<std::int32_t, tile_columns>
      zero_point_offsets{};                        // The contribution of the input zero point, 128.
  std::array<float, tile_columns> sink_outputs{};  // The f32 outputs for the sink direction.
};

// The int8 dequantization parameters of one input row.
struct RowScale {
  float scale;
  float sink_coefficient;
};

// A dense tile of GEMM accumulators and its epilogue parameters. `values` holds int32 if
// `row_scales` is set, otherwise floats.
struct Accumulators {
  const float* values;
  const RowScale* row_scales;
  const EpilogueParameters* epilogue;
};

void apply_epilogue(Accumulators accumulators, Tile output);

// activation(gate) * up or, without a gate, activation(up).
void activate_tile(Activation activation, std::optional<Accumulators> gate, Accumulators up,
                   Tile output);

// Attention gathers and packs this many keys at a time.
constexpr int key_block_size = 64;

// Consecutive query rows, for the query heads that share one key-value head. The rows may belong to
// several sequences, which then share the packing of their common keys.
struct AttentionTask {
  const float* queries;  // Points to the first head of the first query row.
  float* outputs;
  std::size_t query_stride;        // Also the stride of `outputs`.
  std::span<const int> positions;  // One per query row, ascending within a sequence.
  int head_count;

  const float* keys;  // Points to this head in the batch's first row.
  const float* values;
  std::size_t key_stride;  // Also the stride of `values`.
  // For each query row, its sequence's rows by position. A sequence's spans are identical.
  std::span<const std::span<const int>> key_rows;

  int head_size;
  float scale;
  std::optional<float> softcap;
  int window_left, window_right;  // The number of visible positions before and after a query.
  bool use_int16;  // Quantize GEMM inputs to int16, with a scale per head and per weight block.

  // If set, `heads` is 1, and the element at query position - key position is added to a score.
  const float* relative_bias = nullptr;
};

// Compares two elements of `AttentionTask::key_rows`.
inline bool is_same_sequence(std::span<const int> left, std::span<const int> right) {
  return left.data() == right.data();
}

void attend(const AttentionTask& task);

}  // namespace forevec::cpu
