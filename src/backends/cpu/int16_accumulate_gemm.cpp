// Exact int8 GEMM without VNNI. The available instruction multiplies unsigned by signed bytes and
// adds adjacent products with 16-bit saturation. Widening such a sum takes a second multiplication,
// so four of them (an octet of channels) are first added in 16 bits. Two bounds keep that exact.
//
// First, adjacent weights sum to at most 128, and 128 * 255 fits in 16 bits, so nothing saturates.
//
// Second, the product of the L2 norms of an octet's inputs and weights is at most 32,767, and by
// Cauchy-Schwarz so is their dot product. The sum is initialized to cancel the input zero point of
// 128; intermediate values may wrap, but the final value is exact.
//
// The widening multiplication also gives each weight octet a separate scale at no cost, as a small
// integer multiple of the column scale. That gains more precision than the bounds lose.

#include <algorithm>
#include <cmath>
#include <cstring>

#include "backends/cpu/gemm_kernel.h"
#include "backends/cpu/kernels.h"
#include "backends/cpu/memory.h"
#include "backends/cpu/simd_targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/int16_accumulate_gemm.cpp"
#include <hwy/cache_control.h>
#include <hwy/foreach_target.h>  // Compiles this file once a target. It must precede highway.h.
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace forevec::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

// A group is four quads of channels. The first halves of the quads form one octet, and the second
// halves form the other. A packed group holds quad 0 of every column, then quads 1 to 3, then each
// column's two scale multipliers.
constexpr std::size_t quad_size = 4;
constexpr std::size_t quad_count = 4;
constexpr std::size_t group_size = quad_size * quad_count;
constexpr std::size_t weight_bytes = group_size * tile_columns;
constexpr std::size_t group_bytes = weight_bytes + (std::size_t{2} * tile_columns);

// Rounding increases an octet's norm by up to sqrt(8) / 2, and a pair's sum by up to 1.
constexpr float max_input_norm = 255;
constexpr float max_weight_norm = 126;
constexpr float max_pair_sum = 127;
static_assert((max_input_norm + 1.42F) * (max_weight_norm + 1.42F) < 32767);

constexpr hn::Full128<float> dq;
using Quad = hn::Vec<decltype(dq)>;

// Returns, per lane, the L2 norm of that lane's octet.
HWY_INLINE Quad compute_octet_norms(const float* values) {
  Quad sum_of_squares = hn::Zero(dq);
  for (std::size_t q = 0; q < quad_count; ++q) {
    const Quad v = hn::LoadU(dq, values + (q * quad_size));
    sum_of_squares = hn::MulAdd(v, v, sum_of_squares);
  }
  return hn::Sqrt(hn::Add(sum_of_squares, hn::Reverse2(dq, sum_of_squares)));
}

// Returns, per lane, the minimum scale that keeps that lane's weight octet within both bounds.
HWY_INLINE Quad compute_min_scales(const float* weights) {
  Quad pair_sum = hn::Zero(dq);
  for (std::size_t q = 0; q < quad_count; ++q) {
    const Quad v = hn::LoadU(dq, weights + (q * quad_size));
    pair_sum = hn::Max(pair_sum, hn::Abs(hn::Add(v, hn::Reverse2(dq, v))));
  }
  return hn::Max(hn::Mul(pair_sum, hn::Set(dq, 1 / max_pair_sum)),
                 hn::Mul(compute_octet_norms(weights), hn::Set(dq, 1 / max_weight_norm)));
}

float compute_min_row_scale(std::span<const float> row) {
  Quad max_norm = hn::Zero(dq);
  for (std::size_t offset = 0; offset < row.size(); offset += group_size)
    max_norm = hn::Max(max_norm, compute_octet_norms(&row[offset]));
  return hn::ReduceMax(dq, max_norm) / max_input_norm;
}

// Returns the column's scale.
float pack_column(std::span<const float> weights, std::size_t column, std::int8_t* tile) {
  Quad max_scale = hn::Zero(dq);
  for (std::size_t offset = 0; offset < weights.size(); offset += group_size)
    max_scale = hn::Max(max_scale, compute_min_scales(&weights[offset]));
  // Each octet adds less than 2^15 times its multiplier, and the total must stay below 2^31.
  const auto max_multiplier =
      static_cast<float>(std::clamp<std::size_t>((1 << 19) / weights.size(), 1, 32));
  const float scale = compute_int8_scale(0, hn::ReduceMax(dq, max_scale) / max_multiplier);

  const hn::Rebind<std::int8_t, decltype(dq)> int8_tag;
  for (std::size_t offset = 0; offset < weights.size(); offset += group_size, tile += group_bytes) {
    const Quad min_multipliers =
        hn::Ceil(hn::Div(compute_min_scales(&weights[offset]), hn::Set(dq, scale)));
    const Quad scale_multipliers =
        hn::Clamp(min_multipliers, hn::Set(dq, 1), hn::Set(dq, max_multiplier));
    const Quad inverse_scale = hn::Div(hn::Set(dq, 1 / scale), scale_multipliers);
    for (std::size_t q = 0; q < quad_count; ++q) {
      const auto quantized =
          hn::NearestInt(hn::Mul(hn::LoadU(dq, &weights[offset + (q * quad_size)]), inverse_scale));
      hn::StoreU(hn::DemoteTo(int8_tag, quantized), int8_tag,
                 tile + (((q * tile_columns) + column) * quad_size));
    }
    tile[weight_bytes + (2 * column)] =
        static_cast<std::int8_t>(hn::ExtractLane(scale_multipliers, 0));
    tile[weight_bytes + (2 * column) + 1] =
        static_cast<std::int8_t>(hn::ExtractLane(scale_multipliers, 2));
  }
  return scale;
}

constexpr hn::ScalableTag<std::int32_t> d32;
constexpr hn::Repartition<std::int16_t, decltype(d32)> d16;
constexpr hn::Repartition<std::int8_t, decltype(d32)> d8;
constexpr hn::RebindToUnsigned<decltype(d8)> du8;
constexpr std::size_t lanes = hn::MaxLanes(d32);
constexpr std::size_t vector_count = 2;

// Accumulates one group for two vectors of columns. The weights stay in registers across all rows.
HWY_NOINLINE void accumulate_group(int row_count, const std::byte* input, std::size_t row_size,
                                   const std::int8_t* packed_group, std::size_t column,
                                   std::int32_t* HWY_RESTRICT accumulators) {
  hn::Vec<decltype(d8)> weights[vector_count][quad_count];
  hn::Vec<decltype(d16)> initial_sums[vector_count];
  hn::Vec<decltype(d16)> scale_multipliers[vector_count];
  for (std::size_t v = 0; v < vector_count; ++v, column += lanes) {
    initial_sums[v] = hn::Zero(d16);
    for (std::size_t q = 0; q < quad_count; ++q) {
      weights[v][q] = hn::LoadU(d8, packed_group + (((q * tile_columns) + column) * quad_size));
      initial_sums[v] = hn::Sub(initial_sums[v],
                                hn::SatWidenMulPairwiseAdd(d16, hn::Set(du8, 128), weights[v][q]));
    }
    scale_multipliers[v] = hn::PromoteTo(
        d16, hn::LoadU(hn::Half<decltype(d8)>(), packed_group + weight_bytes + (2 * column)));
  }
  for (int row = 0; row < row_count; ++row, input += row_size, accumulators += tile_columns) {
    hn::Vec<decltype(d16)> int16_sums[vector_count] = {initial_sums[0], initial_sums[1]};
    for (std::size_t q = 0; q < quad_count; ++q) {
      std::int32_t quantized = 0;
      std::memcpy(&quantized, input + (q * quad_size), quad_size);
      const auto broadcast = hn::BitCast(du8, hn::Set(d32, quantized));
      for (std::size_t v = 0; v < vector_count; ++v) {
        int16_sums[v] =
            hn::Add(int16_sums[v], hn::SatWidenMulPairwiseAdd(d16, broadcast, weights[v][q]));
      }
    }
    for (std::size_t v = 0; v < vector_count; ++v) {
      const auto int32_sums = hn::WidenMulPairwiseAdd(d32, int16_sums[v], scale_multipliers[v]);
      hn::StoreU(hn::Add(hn::LoadU(d32, accumulators + (v * lanes)), int32_sums), d32,
                 accumulators + (v * lanes));
    }
  }
}

// `row_count` must be small enough for the accumulators to stay in the L1 cache.
void multiply_rows(int row_count, std::size_t input_count, const std::byte* input,
                   std::size_t row_size, const std::int8_t* tile, std::int32_t* accumulators) {
  constexpr std::size_t block_count = tile_columns / (vector_count * lanes);
  for (std::size_t channel = 0; channel < input_count; channel += group_size, tile += group_bytes) {
    for (std::size_t block_index = 0; block_index < block_count; ++block_index) {
      const std::int8_t* prefetch_address =
          tile + (4 * group_bytes) + (block_index * group_bytes / block_count);
      for (std::size_t offset = 0; offset < group_bytes / block_count; offset += cache_line_size)
        hwy::Prefetch(prefetch_address + offset);
      const std::size_t column = block_index * vector_count * lanes;
      accumulate_group(row_count, input + channel, row_size, tile, column, accumulators + column);
    }
  }
}

std::size_t get_packed_size(std::size_t input_count) {
  return input_count / group_size * group_bytes;
}

}  // namespace
}  // namespace forevec::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace forevec::cpu {
namespace {

HWY_EXPORT(compute_min_row_scale);
HWY_EXPORT(pack_column);
HWY_EXPORT(multiply_rows);

class Int16AccumulateGemm final : public GemmKernel {
 public:
  std::size_t get_tile_size(int input_count) override {
    return HWY_STATIC_DISPATCH(get_packed_size)(input_count);
  }

  // An odd number of cache lines distributes the rows over all cache sets.
  [[nodiscard]] std::size_t get_row_size(int input_count) const override {
    return input_count | cache_line_size;
  }

  std::string describe_layout(int /*input_count*/) override { return "narrow"; }
  std::string get_kernel_name(int /*row_count*/, int /*input_count*/) override { return "narrow"; }

  [[nodiscard]] float get_min_input_scale(std::span<const float> row) const override {
    return HWY_DYNAMIC_DISPATCH(compute_min_row_scale)(row);
  }

  void pack(const Matrix& weights, std::byte* tile, EpilogueParameters& epilogue) override {
    for (std::size_t column = 0; column < tile_columns; ++column) {
      epilogue.weight_scales[column] = HWY_DYNAMIC_DISPATCH(pack_column)(
          weights.row(column), column, reinterpret_cast<std::int8_t*>(tile));
    }
  }

  void multiply(int row_count, int input_count, const std::byte* input, const std::byte* tile,
                float* accumulators) override {
    constexpr int max_row_count = 64;
    const int chunk_row_count = ceil_div(row_count, ceil_div(row_count, max_row_count));
    std::memset(accumulators, 0, sizeof(float) * row_count * tile_columns);
    for (int first_row = 0; first_row < row_count; first_row += chunk_row_count) {
      HWY_DYNAMIC_DISPATCH(multiply_rows)(
          std::min(chunk_row_count, row_count - first_row), input_count,
          input + (first_row * get_row_size(input_count)), get_row_size(input_count),
          reinterpret_cast<const std::int8_t*>(tile),
          reinterpret_cast<std::int32_t*>(accumulators) +
              (first_row * std::ptrdiff_t{tile_columns}));
    }
  }
};

}  // namespace

std::unique_ptr<GemmKernel> make_int16_accumulate_gemm() {
  return std::make_unique<Int16AccumulateGemm>();
}

}  // namespace forevec::cpu
#endif
