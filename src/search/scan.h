#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "search/blocks.h"
#include "search/selection.h"

// The first search pass scans int8-quantized vectors, because it is bound by memory bandwidth.
namespace forevec::search {

// Each vector is approximately `mean + scale * codes`. Subtracting the block mean leaves all 8 bits
// for the residual.
struct QuantizedBlock {
  std::vector<std::int64_t> row_ids;
  int used_slot_count = 0;
  std::vector<float> mean;
  std::vector<float> scales;
  std::vector<std::int8_t> codes;
};

QuantizedBlock quantize_block(const Block& block, int dimensions);

// A query vector and its int16 approximation, `scale * codes`.
struct QuantizedQuery {
  explicit QuantizedQuery(std::span<const float> vector);

  std::span<const float> exact_vector;
  float scale = 0;
  std::vector<std::int16_t> codes;
};

// Writes the approximate dot product of `query` with each slot of `block` that `filter` allows to
// `products`. The other slots are neither read nor written.
void compute_dot_products(const QuantizedBlock& block, const QuantizedQuery& query,
                          const RowFilter& filter, float* products);

// Several queries, interleaved so that each lane of a register accumulates one query's product.
struct QuantizedQueryBatch {
  static constexpr std::size_t panel_size = 32;  // Two registers of 32-bit lanes, at the widest.

  // `vectors` have one length, and must outlive the batch.
  explicit QuantizedQueryBatch(std::span<const std::vector<float>> vectors);

  std::span<const std::vector<float>> exact_vectors;
  std::size_t padded_count;  // The number of queries, rounded up to a multiple of `panel_size`.
  std::size_t pair_count;    // Half the dimensions, rounded up.
  std::vector<float> scales;
  std::vector<std::int16_t> codes;  // Shape: (panel, pair of dimensions, query in the panel, 2).
};

// Writes the dot products, in the shape (slots_per_block, padded_count). Padding is unspecified.
void scan_batch(const QuantizedBlock& block, const QuantizedQueryBatch& queries, float* products);

}  // namespace forevec::search
