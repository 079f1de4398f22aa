#include "search/scan.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>

#include "backends/cpu/simd_targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "search/scan.cpp"
#include <hwy/foreach_target.h>  // Compiles this file once per SIMD target. Must precede highway.h.

#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace forevec::search::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

constexpr hn::ScalableTag<float> d;
constexpr hn::RebindToSigned<decltype(d)> d32;
constexpr hn::Repartition<std::int16_t, decltype(d)> d16;

// Calls `function(offset, count)` for each SIMD vector in `size` elements. Only the last may be
// partial.
template <class Tag, class Function>
HWY_INLINE void for_each_vector(Tag tag, std::size_t size, const Function& function) {
  const std::size_t lanes = hn::Lanes(tag);
  std::size_t offset = 0;
  for (; offset + lanes <= size; offset += lanes) function(offset, lanes);
  if (offset < size) function(offset, size - offset);
}

// Masked loads and stores are slow on AMD's cores, so a full vector avoids them.
template <class Tag>
HWY_INLINE hn::Vec<Tag> load_lanes(Tag tag, const hn::TFromD<Tag>* source, std::size_t count) {
  return count == hn::Lanes(tag) ? hn::LoadU(tag, source) : hn::LoadN(tag, source, count);
}

template <class Tag>
HWY_INLINE void store_lanes(hn::Vec<Tag> values, Tag tag, hn::TFromD<Tag>* target,
                            std::size_t count) {
  if (count == hn::Lanes(tag)) return hn::StoreU(values, tag, target);
  hn::StoreN(values, tag, target, count);
}

HWY_INLINE hn::Vec<decltype(d)> load_halves(const Half* source, std::size_t count) {
  constexpr hn::Rebind<std::uint16_t, decltype(d)> bits;
  constexpr hn::Rebind<hwy::float16_t, decltype(d)> halves;
  const auto raw_values = load_lanes(bits, reinterpret_cast<const std::uint16_t*>(source), count);
  return hn::PromoteTo(d, hn::BitCast(halves, raw_values));
}

void quantize_vectors(const Half* vectors, QuantizedBlock& block) {
  const std::size_t size = block.mean.size();
  float* mean = block.mean.data();
  const auto inverse_count = hn::Set(d, 1 / static_cast<float>(std::max(1, block.used_slot_count)));
  for (std::size_t slot = 0; slot < block.row_ids.size(); ++slot) {
    for_each_vector(d, size, [&](std::size_t offset, std::size_t count) HWY_ATTR {
      const auto values = load_halves(vectors + slot * size + offset, count);
      store_lanes(hn::MulAdd(values, inverse_count, load_lanes(d, mean + offset, count)), d,
                  mean + offset, count);
    });
  }

  constexpr hn::Rebind<std::int8_t, decltype(d)> d8;
  for (std::size_t slot = 0; slot < block.row_ids.size(); ++slot) {
    const auto load_residual = [&](std::size_t offset, std::size_t count) HWY_ATTR {
      return hn::Sub(load_halves(vectors + slot * size + offset, count),
                     load_lanes(d, mean + offset, count));
    };
    auto max_abs = hn::Set(d, 1e-20F);
    for_each_vector(d, size, [&](std::size_t offset, std::size_t count) HWY_ATTR {
      max_abs = hn::Max(max_abs, hn::Abs(load_residual(offset, count)));
    });
    block.scales[slot] = hn::ReduceMax(d, max_abs) / 127;
    const auto inverse_scale = hn::Set(d, 1 / block.scales[slot]);
    for_each_vector(d, size, [&](std::size_t offset, std::size_t count) HWY_ATTR {
      const auto codes =
          hn::DemoteTo(d8, hn::NearestInt(hn::Mul(load_residual(offset, count), inverse_scale)));
      store_lanes(codes, d8, &block.codes[slot * size + offset], count);
    });
  }
}

// Multiplies the vectors of `Rows` slots, `stride` apart in `slots`. Processing several at once
// shares the query loads and keeps several memory reads in flight.
template <std::size_t Rows>
HWY_INLINE void multiply_rows(const QuantizedBlock& block, const QuantizedQuery& query,
                              const std::uint8_t* slots, std::size_t stride, float* products) {
  constexpr hn::Rebind<std::int8_t, decltype(d16)> d8;
  const std::size_t size = query.codes.size();
  const std::int8_t* codes[Rows];
  hn::Vec<decltype(d32)> sums[Rows];
  for (std::size_t row = 0; row < Rows; ++row) {
    codes[row] = &block.codes[slots[row * stride] * size];
    sums[row] = hn::Zero(d32);
  }
  for_each_vector(d16, size, [&](std::size_t offset, std::size_t count) HWY_ATTR {
    const auto query_codes = load_lanes(d16, &query.codes[offset], count);
    HWY_UNROLL(4)
    for (std::size_t row = 0; row < Rows; ++row) {
      const auto row_codes = hn::PromoteTo(d16, load_lanes(d8, codes[row] + offset, count));
      sums[row] = hn::Add(sums[row], hn::WidenMulPairwiseAdd(d32, row_codes, query_codes));
    }
  });
  for (std::size_t row = 0; row < Rows; ++row) {
    products[slots[row * stride]] = static_cast<float>(hn::ReduceSum(d32, sums[row]));
  }
}

HWY_INLINE float multiply_mean(const QuantizedBlock& block, std::span<const float> query) {
  auto sums = hn::Zero(d);
  for_each_vector(d, block.mean.size(), [&](std::size_t offset, std::size_t count) HWY_ATTR {
    const auto mean = load_lanes(d, &block.mean[offset], count);
    sums = hn::MulAdd(mean, load_lanes(d, &query[offset], count), sums);
  });
  return hn::ReduceSum(d, sums);
}

void scan_block(const QuantizedBlock& block, const QuantizedQuery& query,
                std::span<const std::uint8_t> slots, float* products) {
  const std::size_t stride = slots.size() / 4;
  for (const std::uint8_t& slot : slots.first(stride)) {
    multiply_rows<4>(block, query, &slot, stride, products);
  }
  for (const std::uint8_t& slot : slots.subspan(stride * 4)) {
    multiply_rows<1>(block, query, &slot, 0, products);
  }

  const float mean_product = multiply_mean(block, query.exact_vector);
  for (const std::uint8_t slot : slots) {
    products[slot] = mean_product + products[slot] * block.scales[slot] * query.scale;
  }
}

constexpr std::size_t tile_rows = 4;

// The integer products of `tile_rows` rows with two registers of queries. Each pair of a row's
// codes is broadcast, so no sum needs a reduction across lanes.
HWY_INLINE void multiply_tile(const std::int16_t* rows, const std::int16_t* queries,
                              std::size_t pair_count,
                              hn::Vec<decltype(d32)> (&sums)[tile_rows][2]) {
  HWY_UNROLL(4)
  for (auto& row_sums : sums) row_sums[0] = row_sums[1] = hn::Zero(d32);
  for (std::size_t pair = 0; pair < pair_count; ++pair) {
    const std::int16_t* pair_codes = queries + pair * QuantizedQueryBatch::panel_size * 2;
    const auto first = hn::LoadU(d16, pair_codes);
    const auto second = hn::LoadU(d16, pair_codes + hn::Lanes(d16));
    HWY_UNROLL(4)
    for (std::size_t row = 0; row < tile_rows; ++row) {
      std::int32_t bits = 0;
      std::memcpy(&bits, rows + (row * pair_count + pair) * 2, sizeof bits);
      const auto codes = hn::BitCast(d16, hn::Set(d32, bits));
      sums[row][0] = hn::Add(sums[row][0], hn::WidenMulPairwiseAdd(d32, codes, first));
      sums[row][1] = hn::Add(sums[row][1], hn::WidenMulPairwiseAdd(d32, codes, second));
    }
  }
}

void scan_block_batch(const QuantizedBlock& block, const QuantizedQueryBatch& queries,
                      float* products) {
  constexpr hn::Rebind<std::int8_t, decltype(d16)> d8;
  constexpr std::size_t panel_size = QuantizedQueryBatch::panel_size;
  const std::size_t dimensions = block.mean.size();
  const std::size_t stride = queries.pair_count * 2;
  const std::size_t lanes = hn::Lanes(d);

  thread_local std::vector<std::int16_t> buffer;
  buffer.resize(slots_per_block * stride);
  std::int16_t* rows = buffer.data();
  for (std::size_t slot = 0; slot < block.row_ids.size(); ++slot) {
    for_each_vector(d16, dimensions, [&](std::size_t offset, std::size_t count) HWY_ATTR {
      const auto codes = load_lanes(d8, &block.codes[slot * dimensions + offset], count);
      store_lanes(hn::PromoteTo(d16, codes), d16, rows + slot * stride + offset, count);
    });
  }
  std::vector<float> mean_products(queries.padded_count);
  for (std::size_t query = 0; query < queries.exact_vectors.size(); ++query) {
    mean_products[query] = multiply_mean(block, queries.exact_vectors[query]);
  }
  std::vector<float> scales = block.scales;
  scales.resize(slots_per_block);

  for (std::size_t query = 0; query < queries.exact_vectors.size(); query += 2 * lanes) {
    const std::size_t panel_offset = query % panel_size;
    const std::int16_t* codes = &queries.codes[(query - panel_offset) * stride + panel_offset * 2];
    for (std::size_t slot = 0; slot < block.row_ids.size(); slot += tile_rows) {
      hn::Vec<decltype(d32)> sums[tile_rows][2];
      multiply_tile(rows + slot * stride, codes, queries.pair_count, sums);
      HWY_UNROLL(8)
      for (std::size_t index = 0; index < tile_rows * 2; ++index) {
        const std::size_t row = slot + index / 2;
        const std::size_t column = query + index % 2 * lanes;
        const auto scale = hn::Mul(hn::Set(d, scales[row]), hn::LoadU(d, &queries.scales[column]));
        hn::StoreU(hn::MulAdd(hn::ConvertTo(d, sums[index / 2][index % 2]), scale,
                              hn::LoadU(d, &mean_products[column])),
                   d, products + row * queries.padded_count + column);
      }
    }
  }
}

}  // namespace
}  // namespace forevec::search::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace forevec::search {

HWY_EXPORT(quantize_vectors);
QuantizedBlock quantize_block(const Block& block, int dimensions) {
  QuantizedBlock quantized_block{
      block.row_ids, static_cast<int>(block.row_ids.size() - std::ranges::count(block.row_ids, 0)),
      std::vector<float>(dimensions), std::vector<float>(block.row_ids.size()),
      std::vector<std::int8_t>(block.vectors.size())};
  HWY_DYNAMIC_DISPATCH(quantize_vectors)(block.vectors.data(), quantized_block);
  return quantized_block;
}

// Chooses `scale` so that each code fits in int16 and the dot product in int32, with a margin for
// rounding.
QuantizedQuery::QuantizedQuery(std::span<const float> vector) : exact_vector(vector) {
  float max_abs = 1e-20F;
  float sum = 0;
  for (const float value : vector) {
    max_abs = std::max(max_abs, std::abs(value));
    sum += std::abs(value);
  }
  scale = std::max(max_abs / 32'000, sum * 127 / 0x1p30F);
  for (const float value : vector) {
    codes.push_back(static_cast<std::int16_t>(std::lrint(value / scale)));
  }
}

HWY_EXPORT(scan_block);
void compute_dot_products(const QuantizedBlock& block, const QuantizedQuery& query,
                          const RowFilter& filter, float* products) {
  std::array<std::uint8_t, slots_per_block> slots;
  std::size_t slot_count = 0;
  for (std::uint8_t slot = 0; const std::int64_t row_id : block.row_ids) {
    slots[slot_count] = slot++;
    slot_count += filter.allows(row_id);
  }
  if (slot_count == 0) return;
  HWY_DYNAMIC_DISPATCH(scan_block)(block, query, std::span(slots).first(slot_count), products);
}

QuantizedQueryBatch::QuantizedQueryBatch(std::span<const std::vector<float>> vectors)
    : exact_vectors(vectors),
      padded_count((vectors.size() + panel_size - 1) / panel_size * panel_size),
      pair_count((vectors.front().size() + 1) / 2),
      scales(padded_count),
      codes(padded_count * pair_count * 2) {
  for (std::size_t query = 0; query < vectors.size(); ++query) {
    const QuantizedQuery quantized_query(vectors[query]);
    scales[query] = quantized_query.scale;
    for (std::size_t dimension = 0; dimension < quantized_query.codes.size(); ++dimension) {
      const std::size_t pair = query / panel_size * pair_count + dimension / 2;
      codes[(pair * panel_size + query % panel_size) * 2 + dimension % 2] =
          quantized_query.codes[dimension];
    }
  }
}

HWY_EXPORT(scan_block_batch);
void scan_batch(const QuantizedBlock& block, const QuantizedQueryBatch& queries, float* products) {
  HWY_DYNAMIC_DISPATCH(scan_block_batch)(block, queries, products);
}

}  // namespace forevec::search
#endif
