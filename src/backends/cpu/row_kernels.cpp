#include <bit>
#include <cmath>
#include <cstring>
#include <utility>

#include "backends/cpu/kernels.h"
#include "backends/cpu/memory.h"
#include "backends/cpu/simd_targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/row_kernels.cpp"
#include <hwy/cache_control.h>
#include <hwy/foreach_target.h>  // Compiles this file once a target. It must precede highway.h.

#include <hwy/contrib/math/fast_math-inl.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace forevec::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

constexpr hn::ScalableTag<float> d;
constexpr hn::RebindToSigned<decltype(d)> di;
constexpr std::size_t lanes = hn::MaxLanes(d);
using Vector = hn::Vec<decltype(d)>;

// Calls function(offset, lane_count) for each SIMD vector in `size` floats. Only the last may be
// partial.
template <class Function>
HWY_INLINE void for_each_vector(std::size_t size, const Function& function) {
  std::size_t offset = 0;
  for (; offset + lanes <= size; offset += lanes) function(offset, lanes);
  if (offset < size) function(offset, size - offset);
}

// StoreN uses a masked store even for a full vector, which is slow on AMD CPUs before Zen 4.
HWY_INLINE void store_partial(Vector v, float* output, std::size_t lane_count) {
  if (lane_count == lanes) return hn::StoreU(v, d, output);
  hn::StoreN(v, d, output, lane_count);
}

const char* get_target_name() { return hwy::TargetName(HWY_TARGET); }

void normalize_group(NormKind kind, float epsilon, const Norm& norm, const float* input,
                     float* output) {
  const std::size_t size = norm.weight.size();
  Vector mean = hn::Zero(d);
  if (kind == NormKind::layer) {
    for_each_vector(size, [&](std::size_t offset, std::size_t lane_count) HWY_ATTR {
      mean = hn::Add(mean, hn::LoadN(d, input + offset, lane_count));
    });
    mean = hn::Set(d, hn::ReduceSum(d, mean) / static_cast<float>(size));
  }
  Vector sum_of_squares = hn::Zero(d);
  for_each_vector(size, [&](std::size_t offset, std::size_t lane_count) HWY_ATTR {
    const Vector centered = hn::Sub(hn::LoadNOr(mean, d, input + offset, lane_count), mean);
    sum_of_squares = hn::MulAdd(centered, centered, sum_of_squares);
  });
  const float variance = hn::ReduceSum(d, sum_of_squares) / static_cast<float>(size);
  const Vector scale = hn::Set(d, 1 / std::sqrt(variance + epsilon));
  for_each_vector(size, [&](std::size_t offset, std::size_t lane_count) HWY_ATTR {
    const Vector normalized =
        hn::Mul(hn::Sub(hn::LoadN(d, input + offset, lane_count), mean), scale);
    const Vector bias =
        norm.bias.empty() ? hn::Zero(d) : hn::LoadN(d, &norm.bias[offset], lane_count);
    store_partial(hn::MulAdd(normalized, hn::LoadN(d, &norm.weight[offset], lane_count), bias),
                  output + offset, lane_count);
  });
}

void normalize_row(NormKind kind, float epsilon, const Norm& norm, std::span<const float> input,
                   float* output) {
  for (std::size_t offset = 0; offset < input.size(); offset += norm.weight.size()) {
    normalize_group(kind, epsilon, norm, &input[offset], output + offset);
  }
}

void rotate_row(std::span<const float> rope_row, int head_size, std::span<float> row) {
  const std::size_t frequency_count = rope_row.size() / 2;
  for (std::size_t start = 0; start < row.size(); start += head_size) {
    float* head = &row[start];
    for_each_vector(frequency_count, [&](std::size_t offset, std::size_t lane_count) HWY_ATTR {
      const Vector cos = hn::LoadN(d, &rope_row[offset], lane_count);
      const Vector sin = hn::LoadN(d, &rope_row[frequency_count + offset], lane_count);
      const Vector x = hn::LoadN(d, head + offset, lane_count);
      const Vector y = hn::LoadN(d, head + frequency_count + offset, lane_count);
      store_partial(hn::NegMulAdd(y, sin, hn::Mul(x, cos)), head + offset, lane_count);
      store_partial(hn::MulAdd(x, sin, hn::Mul(y, cos)), head + frequency_count + offset,
                    lane_count);
    });
  }
}

void accumulate_row(float weight, std::span<const float> row, float* sum) {
  for_each_vector(row.size(), [&](std::size_t offset, std::size_t lane_count) HWY_ATTR {
    const Vector term = hn::LoadN(d, &row[offset], lane_count);
    store_partial(hn::MulAdd(hn::Set(d, weight), term, hn::LoadN(d, sum + offset, lane_count)),
                  sum + offset, lane_count);
  });
}

float dot_rows(std::span<const float> a, const float* b) {
  Vector partial_sums[4] = {hn::Zero(d), hn::Zero(d), hn::Zero(d), hn::Zero(d)};
  for (std::size_t offset = 0; offset < a.size();) {
    for (Vector& sum : partial_sums) {
      sum = hn::MulAdd(hn::LoadU(d, &a[offset]), hn::LoadU(d, b + offset), sum);
      offset += lanes;
    }
  }
  return hn::ReduceSum(d, hn::Add(hn::Add(partial_sums[0], partial_sums[1]),
                                  hn::Add(partial_sums[2], partial_sums[3])));
}

// One stage of the Hadamard transform, between lanes that are `distance` apart.
HWY_INLINE Vector apply_butterfly(Vector v, int distance) {
  const auto lane = hn::Iota(di, 0);
  const auto is_upper_lane = hn::RebindMask(d, hn::TestBit(lane, hn::Set(di, distance)));
  const Vector sign = hn::IfThenElse(is_upper_lane, hn::Set(d, -1), hn::Set(d, 1));
  if (distance == 1) return hn::MulAdd(v, sign, hn::Reverse2(d, v));
  if (distance == 2) return hn::MulAdd(v, sign, hn::Shuffle1032(v));
  if (distance == 4) return hn::MulAdd(v, sign, hn::SwapAdjacentBlocks(v));
  const auto partner_lanes = hn::IndicesFromVec(d, hn::Xor(lane, hn::Set(di, distance)));
  return hn::MulAdd(v, sign, hn::TableLookupLanes(v, partner_lanes));
}

float smooth_and_rotate_row(std::span<const float> row, float sink_coefficient, const float* sink,
                            const float* smoothing_factors, float* output) {
  constexpr std::size_t vector_count = block_size / lanes;
  // Float magnitudes are ordered like their bit patterns, and an integer max propagates NaN.
  auto max_abs = hn::Zero(di);
  for (std::size_t start = 0; start < row.size(); start += block_size) {
    Vector block[vector_count];
    for (std::size_t i = 0; i < vector_count; ++i) {
      const std::size_t offset = start + (i * lanes);
      block[i] = hn::NegMulAdd(hn::Set(d, sink_coefficient), hn::LoadU(d, sink + offset),
                               hn::LoadU(d, &row[offset]));
      block[i] = hn::Mul(block[i], hn::LoadU(d, smoothing_factors + offset));
      for (int distance = 1; distance < int{lanes}; distance *= 2) {
        block[i] = apply_butterfly(block[i], distance);
      }
    }
    for (std::size_t distance = 1; distance < vector_count; distance *= 2) {
      for (std::size_t i = 0; i < vector_count; ++i) {
        if ((i & distance) != 0) continue;
        const Vector sum = hn::Add(block[i], block[i + distance]);
        block[i + distance] = hn::Sub(block[i], block[i + distance]);
        block[i] = sum;
      }
    }
    for (std::size_t i = 0; i < vector_count; ++i) {
      hn::StoreU(block[i], d, output + start + (i * lanes));
      max_abs = hn::Max(max_abs, hn::BitCast(di, hn::Abs(block[i])));
    }
  }
  return std::bit_cast<float>(hn::ReduceMax(di, max_abs));
}

void quantize_row(std::span<const float> row, float inverse_scale, std::uint8_t* output) {
  const hn::Repartition<std::int16_t, decltype(d)> int16_tag;
  const hn::Repartition<std::uint8_t, decltype(d)> uint8_tag;
  const auto round_to_int = [&](std::size_t offset) HWY_ATTR {
    return hn::NearestInt(hn::Mul(hn::LoadU(d, &row[offset]), hn::Set(d, inverse_scale)));
  };
  const auto add_zero_point = [&](std::size_t offset) HWY_ATTR {
    return hn::Add(
        hn::OrderedDemote2To(int16_tag, round_to_int(offset), round_to_int(offset + lanes)),
        hn::Set(int16_tag, 128));
  };
  for (std::size_t offset = 0; offset < row.size(); offset += 4 * lanes) {
    hn::StoreU(hn::OrderedDemote2To(uint8_tag, add_zero_point(offset),
                                    add_zero_point(offset + (2 * lanes))),
               uint8_tag, output + offset);
  }
}

void convert_row_to_bf16(std::span<const float> row, std::uint16_t* output) {
  const hn::Rebind<hwy::bfloat16_t, decltype(d)> bf16_tag;
  const hn::RebindToUnsigned<decltype(bf16_tag)> uint16_tag;
  for (std::size_t offset = 0; offset < row.size(); offset += lanes) {
    hn::StoreU(hn::BitCast(uint16_tag, hn::DemoteTo(bf16_tag, hn::LoadU(d, &row[offset]))),
               uint16_tag, output + offset);
  }
}

HWY_INLINE Vector compute_output(const Accumulators& accumulators, std::size_t row,
                                 std::size_t offset) {
  const EpilogueParameters& epilogue = *accumulators.epilogue;
  const Vector sum = hn::LoadU(d, accumulators.values + (row * tile_columns) + offset);
  const Vector bias = hn::LoadU(d, &epilogue.bias[offset]);
  if (accumulators.row_scales == nullptr) return hn::Add(sum, bias);
  const auto integer_sum =
      hn::Sub(hn::BitCast(di, sum), hn::LoadU(di, &epilogue.zero_point_offsets[offset]));
  const Vector scale = hn::Mul(hn::Set(d, accumulators.row_scales[row].scale),
                               hn::LoadU(d, &epilogue.weight_scales[offset]));
  const Vector sink_output = hn::LoadU(d, &epilogue.sink_outputs[offset]);
  return hn::MulAdd(
      hn::ConvertTo(d, integer_sum), scale,
      hn::MulAdd(hn::Set(d, accumulators.row_scales[row].sink_coefficient), sink_output, bias));
}

// Stores compute_value(row, column). It prefetches, since the row stride is too large for the
// hardware prefetcher.
HWY_INLINE void fill_tile(Tile output, const auto& compute_value) {
  constexpr std::size_t prefetch_distance = 8;
  for (std::size_t row = 0; std::cmp_less(row, output.row_count); ++row) {
    float* target = output.values + (row * output.stride);
    for (std::size_t offset = 0; offset < tile_columns; offset += cache_line_size / sizeof(float)) {
      if (std::cmp_less(row + prefetch_distance, output.row_count))
        hwy::Prefetch(target + (prefetch_distance * output.stride) + offset);
    }
    for (std::size_t offset = 0; offset < tile_columns; offset += lanes)
      hn::StoreU(compute_value(row, offset), d, target + offset);
  }
}

void store_epilogue_tile(Accumulators accumulators, Tile output) {
  fill_tile(output, [&](std::size_t row, std::size_t offset)
                        HWY_ATTR { return compute_output(accumulators, row, offset); });
}

// max(x, 0) - |x| erfc(|x| / sqrt(2)) / 2. Abramowitz and Stegun's 7.1.28 gives erfc within 3e-7
// as a polynomial to the power of -16. Its coefficients here include the sqrt(2).
HWY_INLINE Vector compute_gelu(Vector x) {
  const Vector magnitude = hn::Abs(x);
  const Vector bounded = hn::Min(magnitude, hn::Set(d, 8));
  Vector power = hn::Set(d, 5.382975e-6F);
  for (const float coefficient :
       {4.889064e-5F, 3.800358e-5F, 3.277626e-3F, 2.114101e-2F, 4.986735e-2F, 1.0F}) {
    power = hn::MulAdd(power, bounded, hn::Set(d, coefficient));
  }
  for (int squaring = 0; squaring < 4; ++squaring) power = hn::Mul(power, power);
  return hn::Mul(hn::Sub(hn::Add(x, magnitude), hn::Div(bounded, power)), hn::Set(d, 0.5F));
}

void activate(Activation activation, std::optional<Accumulators> gate, Accumulators up,
              Tile output) {
  if (activation == Activation::gelu) {
    return fill_tile(output, [&](std::size_t row, std::size_t column) HWY_ATTR {
      const Vector up_value = compute_output(up, row, column);
      return gate ? hn::Mul(compute_gelu(compute_output(*gate, row, column)), up_value)
                  : compute_gelu(up_value);
    });
  }
  // The other activations are x * sigmoid(a x + b x^3).
  const bool is_silu = activation == Activation::silu;
  const Vector minus_a = hn::Set(d, is_silu ? -1.0F : -1.5957691216F);
  const Vector minus_b = hn::Set(d, is_silu ? 0.0F : -1.5957691216F * 0.044715F);
  const Vector max_exponent = hn::Set(d, 80);
  fill_tile(output, [&](std::size_t row, std::size_t offset) HWY_ATTR {
    const Vector up_value = compute_output(up, row, offset);
    const Vector x = gate ? compute_output(*gate, row, offset) : up_value;
    const Vector exponent = hn::Mul(x, hn::MulAdd(hn::Mul(minus_b, x), x, minus_a));
    const Vector power =
        hn::FastExp</*kHandleSubnormals=*/false>(d, hn::Min(exponent, max_exponent));
    const Vector y = hn::Div(x, hn::Add(hn::Set(d, 1), power));
    return gate ? hn::Mul(y, up_value) : y;
  });
}

}  // namespace
}  // namespace forevec::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace forevec::cpu {

HWY_EXPORT(get_target_name);
const char* get_simd_target_name() { return HWY_DYNAMIC_DISPATCH(get_target_name)(); }

HWY_EXPORT(normalize_row);
void normalize(NormKind kind, float epsilon, const Norm& norm, std::span<const float> input,
               float* output) {
  HWY_DYNAMIC_DISPATCH(normalize_row)(kind, epsilon, norm, input, output);
}

HWY_EXPORT(rotate_row);
void rotate_heads(std::span<const float> rope_row, int head_size, std::span<float> row) {
  HWY_DYNAMIC_DISPATCH(rotate_row)(rope_row, head_size, row);
}

HWY_EXPORT(accumulate_row);
void accumulate(float weight, std::span<const float> row, float* sum) {
  HWY_DYNAMIC_DISPATCH(accumulate_row)(weight, row, sum);
}

HWY_EXPORT(dot_rows);
float dot(std::span<const float> a, const float* b) { return HWY_DYNAMIC_DISPATCH(dot_rows)(a, b); }

HWY_EXPORT(smooth_and_rotate_row);
float smooth_and_rotate(std::span<const float> row, float sink_coefficient, const float* sink,
                        const float* smoothing_factors, float* output) {
  return HWY_DYNAMIC_DISPATCH(smooth_and_rotate_row)(row, sink_coefficient, sink, smoothing_factors,
                                                     output);
}

HWY_EXPORT(quantize_row);
void quantize(std::span<const float> row, float inverse_scale, std::uint8_t* output) {
  HWY_DYNAMIC_DISPATCH(quantize_row)(row, inverse_scale, output);
}

HWY_EXPORT(convert_row_to_bf16);
void store_floats(std::span<const float> row, std::size_t element_size, std::byte* output) {
  if (element_size == sizeof(float)) {
    std::memcpy(output, row.data(), row.size_bytes());
  } else {
    HWY_DYNAMIC_DISPATCH(convert_row_to_bf16)(row, reinterpret_cast<std::uint16_t*>(output));
  }
}

HWY_EXPORT(store_epilogue_tile);
void apply_epilogue(Accumulators accumulators, Tile output) {
  HWY_DYNAMIC_DISPATCH(store_epilogue_tile)(accumulators, output);
}

HWY_EXPORT(activate);
void activate_tile(Activation activation, std::optional<Accumulators> gate, Accumulators up,
                   Tile output) {
  HWY_DYNAMIC_DISPATCH(activate)(activation, gate, up, output);
}

}  // namespace forevec::cpu
#endif
