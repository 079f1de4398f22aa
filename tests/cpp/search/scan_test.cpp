#include "search/scan.h"

#include <gmock/gmock.h>

#include <algorithm>
#include <random>
#include <vector>

#include "cpu/targets.h"
#include "search/scores.h"

namespace forevec::search {
namespace {

class Scan : public test::SimdTargetTest {};

// Returns a unit vector with a dominant common direction, like a model's embeddings.
std::vector<float> make_anisotropic_vector(std::mt19937& random, int dimensions) {
  std::normal_distribution<float> noise;
  std::vector<float> vector(dimensions);
  for (float& value : vector) value = noise(random);
  vector[0] += 50;
  return compute_direction(std::vector<float>(dimensions), vector);
}

Block make_block(std::mt19937& random, int slot_count, int dimensions) {
  Block block;
  for (int slot = 0; slot < slot_count; ++slot) {
    block.row_ids.push_back(slot + 1);
    for (const float value : make_anisotropic_vector(random, dimensions)) {
      block.vectors.push_back(static_cast<Half>(value));
    }
  }
  return block;
}

TEST_P(Scan, ApproximatesExactDotProducts) {
  std::mt19937 random(1);
  for (const auto& [slot_count, dimensions] :
       {std::pair{1, 1}, {3, 7}, {30, 33}, {256, 64}, {9, 960}}) {
    const Block block = make_block(random, slot_count, dimensions);
    const std::vector<float> query = compute_direction(make_anisotropic_vector(random, dimensions),
                                                       make_anisotropic_vector(random, dimensions));
    std::vector<float> products(slot_count);
    compute_dot_products(quantize_block(block, dimensions), QuantizedQuery(query), {},
                         products.data());
    for (int slot = 0; slot < slot_count; ++slot) {
      double exact_product = 0;
      for (int index = 0; index < dimensions; ++index) {
        exact_product +=
            query[index] * static_cast<double>(block.vectors[slot * dimensions + index]);
      }
      EXPECT_NEAR(products[slot], exact_product, 5e-4) << slot_count << " x " << dimensions;
    }
  }
}

TEST_P(Scan, BatchProductsEqualSingleQueryProducts) {
  std::mt19937 random(2);
  for (const auto& [slot_count, dimensions, query_count] :
       {std::tuple{1, 1, 1}, {7, 33, 17}, {256, 20, 70}, {30, 384, 32}}) {
    const Block block = make_block(random, slot_count, dimensions);
    std::vector<std::vector<float>> queries(query_count);
    for (auto& query : queries) {
      query = compute_direction(make_anisotropic_vector(random, dimensions),
                                make_anisotropic_vector(random, dimensions));
    }
    const QuantizedBlock quantized_block = quantize_block(block, dimensions);
    const QuantizedQueryBatch batch(queries);
    std::vector<float> products(slots_per_block * batch.padded_count);
    scan_batch(quantized_block, batch, products.data());
    std::vector<float> expected(slot_count);
    for (int query = 0; query < query_count; ++query) {
      compute_dot_products(quantized_block, QuantizedQuery(queries[query]), {}, expected.data());
      for (int slot = 0; slot < slot_count; ++slot) {
        ASSERT_NEAR(products[slot * batch.padded_count + query], expected[slot], 1e-6);
      }
    }
  }
}

TEST_P(Scan, SkipsSlotsExcludedByFilter) {
  std::mt19937 random(3);
  const Block block = make_block(random, slots_per_block, 33);
  const QuantizedBlock quantized_block = quantize_block(block, 33);
  const std::vector<float> query = make_anisotropic_vector(random, 33);
  std::vector<float> unfiltered(slots_per_block);
  compute_dot_products(quantized_block, QuantizedQuery(query), {}, unfiltered.data());

  constexpr float unset = -7;
  for (const int row_id_step : {1, 3, 100, 1000}) {
    RowFilter filter{RowMask(slots_per_block + 1), 6};
    std::vector<float> expected(slots_per_block, unset);
    for (int row_id = row_id_step; row_id <= slots_per_block; row_id += row_id_step) {
      (*filter.mask)[row_id] = 1;
      if (row_id != filter.excluded_row_id) expected[row_id - 1] = unfiltered[row_id - 1];
    }
    std::vector<float> products(slots_per_block, unset);
    compute_dot_products(quantized_block, QuantizedQuery(query), filter, products.data());
    EXPECT_THAT(products, testing::Pointwise(testing::FloatNear(1e-6), expected)) << row_id_step;
  }
}

TEST_P(Scan, DoesNotOverflowWithMaximalCodes) {
  constexpr int dimensions = 4096;
  constexpr float value = 1.0F / 64;
  Block block{{1, 2}, std::vector(dimensions, static_cast<Half>(value))};
  block.vectors.resize(2 * dimensions, static_cast<Half>(-value));
  const std::vector<float> query(dimensions, value);
  std::vector<float> products(2);
  compute_dot_products(quantize_block(block, dimensions), QuantizedQuery(query), {},
                       products.data());
  EXPECT_THAT(products, testing::Pointwise(testing::FloatNear(1e-3), {1, -1}));
}

INSTANTIATE_TEST_SUITE_P(, Scan, test::get_supported_targets(), test::get_target_name);

}  // namespace
}  // namespace forevec::search
