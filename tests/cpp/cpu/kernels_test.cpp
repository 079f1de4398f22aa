#include "backends/cpu/kernels.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <numbers>
#include <numeric>
#include <ranges>
#include <vector>

#include "cpu/random_generator.h"
#include "cpu/targets.h"

namespace forevec::cpu {
namespace {

class Kernels : public test::SimdTargetTest {
 protected:
  test::RandomGenerator generator{1};
};
INSTANTIATE_TEST_SUITE_P(Targets, Kernels, test::get_supported_targets(), test::get_target_name);

TEST_P(Kernels, NormalizeMatchesReferencePerGroup) {
  for (const NormKind kind : {NormKind::rms, NormKind::layer}) {
    for (const std::size_t size : {3, 16, 37, 128}) {
      const auto input = generator.sample_normal(2 * size, 3, 2);
      const auto weight = generator.sample_normal(size);
      const auto bias = generator.sample_normal(kind == NormKind::layer ? size : 0);
      std::vector<float> output(input.size());
      normalize(kind, 0.1F, {weight, bias}, input, output.data());

      for (std::size_t i = 0; i < input.size(); ++i) {
        const auto group = std::span(input).subspan(i / size * size, size);
        const auto count = static_cast<double>(size);
        const double mean =
            kind == NormKind::layer ? std::accumulate(group.begin(), group.end(), 0.0) / count : 0;
        const double variance = (test::dot(group, group) / count) - (mean * mean);
        const double bias_value = bias.empty() ? 0 : bias[i % size];
        ASSERT_NEAR(output[i],
                    ((input[i] - mean) / std::sqrt(variance + 0.1) * weight[i % size]) + bias_value,
                    1e-5);
      }
    }
  }
}

TEST_P(Kernels, RotateHeadsChangesOnlyRotaryChannels) {
  for (const std::size_t frequency_count : {1, 5, 16, 21}) {
    const std::size_t head_size = (2 * frequency_count) + 3;
    const auto rope_row = generator.sample_normal(2 * frequency_count);
    const auto input = generator.sample_normal(2 * head_size);
    auto output = input;
    rotate_heads(rope_row, static_cast<int>(head_size), output);

    for (std::size_t i = 0; i < input.size(); ++i) {
      const std::size_t channel = i % head_size;
      const float cos = rope_row[channel % frequency_count];
      const float sin = rope_row[frequency_count + (channel % frequency_count)];
      float expected = input[i];
      if (channel < 2 * frequency_count)
        expected =
            (cos * input[i]) + (sin * (channel < frequency_count ? -input[i + frequency_count]
                                                                 : input[i - frequency_count]));
      ASSERT_NEAR(output[i], expected, 1e-5);
    }
  }
}

TEST_P(Kernels, AccumulateStaysWithinRow) {
  const auto row = generator.sample_normal(37);
  const auto initial_sum = generator.sample_normal(64);
  auto sum = initial_sum;
  accumulate(0.3F, row, sum.data());
  for (std::size_t i = 0; i < sum.size(); ++i) {
    ASSERT_NEAR(sum[i], initial_sum[i] + (i < row.size() ? 0.3 * row[i] : 0), 1e-6);
  }
}

TEST_P(Kernels, SmoothAndRotateMatchesHadamardReference) {
  const auto input = generator.sample_normal(192);
  const auto factors = generator.sample_normal(192);
  const auto sink = generator.sample_normal(192);
  auto output = input;
  const float max_abs = smooth_and_rotate(output, 0.5F, sink.data(), factors.data(), output.data());

  for (unsigned i = 0; i < input.size(); ++i) {
    double expected = 0;
    for (unsigned j = i / 64 * 64; j < (i / 64 + 1) * 64; ++j) {
      expected += (std::popcount(i & j & 63) % 2 == 0 ? 1.0 : -1.0) * (input[j] - (0.5 * sink[j])) *
                  factors[j];
    }
    ASSERT_NEAR(output[i], expected, 1e-4);
  }
  EXPECT_EQ(max_abs, std::max(std::ranges::max(output), -std::ranges::min(output)));
}

TEST_P(Kernels, NanInputGivesNanScale) {
  auto row = generator.sample_normal(128);
  row[3] = std::numeric_limits<float>::quiet_NaN();
  const auto random_values = generator.sample_normal(128);
  const float max_abs =
      smooth_and_rotate(row, 1, random_values.data(), random_values.data(), row.data());
  EXPECT_TRUE(std::isnan(compute_int8_scale(max_abs, 1)));
}

TEST_P(Kernels, QuantizeRoundsToNearest) {
  auto row = generator.sample_normal(128, 0, 10);
  row[0] = 63.5;
  row[1] = -63.5;
  std::vector<std::uint8_t> quantized(row.size());
  quantize(row, 2, quantized.data());
  for (std::size_t i = 0; i < row.size(); ++i)
    ASSERT_EQ(quantized[i], std::lrint(row[i] * 2) + 128);
}

TEST_P(Kernels, StoreFloatsRoundsToNearestBf16) {
  const auto row = generator.sample_normal(128, 0, 1e6);
  std::vector<std::uint16_t> bf16_values(row.size());
  store_floats(row, 2, reinterpret_cast<std::byte*>(bf16_values.data()));
  for (std::size_t i = 0; i < row.size(); ++i) {
    const auto bits = std::bit_cast<std::uint32_t>(row[i]);
    ASSERT_EQ(bf16_values[i], (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16);
  }
}

TEST_P(Kernels, DotMatchesReference) {
  const auto a = generator.sample_normal(192);
  const auto b = generator.sample_normal(192);
  EXPECT_NEAR(dot(a, b.data()), test::dot(a, b), 1e-4);
}

TEST_P(Kernels, EpilogueMatchesReferenceForFloatAndInt32) {
  const auto floats = generator.sample_normal(192);
  const auto integers = generator.sample_integers(192, -1'000'000, 1'000'000);
  const std::array<RowScale, 3> row_scales{{{1e-3F, 2}, {2e-3F, 0}, {5e-4F, -1}}};
  EpilogueParameters epilogue;
  std::ranges::copy(generator.sample_normal(64), epilogue.bias.begin());
  std::ranges::copy(generator.sample_normal(64, 0, 1e-3F), epilogue.weight_scales.begin());
  std::ranges::copy(generator.sample_integers(64, -1'000'000, 1'000'000),
                    epilogue.zero_point_offsets.begin());
  std::ranges::copy(generator.sample_normal(64), epilogue.sink_outputs.begin());
  std::vector<float> float_output(240);
  std::vector<float> int8_output(240);
  apply_epilogue({floats.data(), nullptr, &epilogue}, {float_output.data(), 3, 80});
  apply_epilogue({reinterpret_cast<const float*>(integers.data()), row_scales.data(), &epilogue},
                 {int8_output.data(), 3, 80});

  for (std::size_t i = 0; i < floats.size(); ++i) {
    const RowScale row = row_scales[i / 64];
    const std::size_t column = i % 64;
    const std::size_t offset = (i / 64 * 80) + column;
    const double product = (integers[i] - epilogue.zero_point_offsets[column]) * double{row.scale} *
                           epilogue.weight_scales[column];
    ASSERT_EQ(float_output[offset], floats[i] + epilogue.bias[column]);
    ASSERT_NEAR(
        int8_output[offset],
        product + (row.sink_coefficient * epilogue.sink_outputs[column]) + epilogue.bias[column],
        1e-5);
  }
}

double compute_reference_activation(Activation activation, double x) {
  if (activation == Activation::silu) return x / (1 + std::exp(-x));
  return x / 2 * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + (0.044715 * x * x * x))));
}

TEST_P(Kernels, ActivateTileMatchesReferenceWithAndWithoutGate) {
  auto gate = generator.sample_normal(128, 0, 4);
  gate[0] = 1e6;
  gate[1] = -1e6;
  const auto up = generator.sample_normal(128);
  for (const Activation activation : {Activation::silu, Activation::gelu_tanh}) {
    const EpilogueParameters epilogue;
    const Accumulators gate_accumulators{gate.data(), nullptr, &epilogue};
    std::vector<float> gated_output(up.size());
    std::vector<float> ungated_output(up.size());
    activate_tile(activation, gate_accumulators, {up.data(), nullptr, &epilogue},
                  {gated_output.data(), 2, 64});
    activate_tile(activation, std::nullopt, gate_accumulators, {ungated_output.data(), 2, 64});
    for (std::size_t i = 0; i < up.size(); ++i) {
      const double expected = compute_reference_activation(activation, gate[i]);
      const double tolerance = 1e-5 * (1 + std::abs(expected));
      ASSERT_NEAR(ungated_output[i], expected, tolerance);
      ASSERT_NEAR(gated_output[i], expected * up[i], tolerance);
    }
  }
}

// An attention problem for one sequence, whose key rows are stored in reverse order.
struct AttentionCase {
  int length, head_count, head_size, window_left, window_right;
  std::optional<float> softcap;
  bool use_int16 = false;

  std::size_t query_stride = static_cast<std::size_t>(head_count) * head_size;
  std::size_t key_stride = head_size + 3;
  std::vector<float> queries = test::RandomGenerator(1).sample_normal(length * query_stride, 0, 2);
  std::vector<float> keys = test::RandomGenerator(2).sample_normal(length * key_stride);
  std::vector<float> values = test::RandomGenerator(3).sample_normal(length * key_stride);

  // Simulates a large bias in the keys and the second half of the queries, without changing the
  // scores.
  AttentionCase& with_large_channels() {
    for (int row = 0; row < length; ++row) {
      keys[row * key_stride] = 500;
      keys[(row * key_stride) + 1] = 0;
      queries[row * query_stride] = 0;
      queries[(row * query_stride) + 1] = row < length / 2 ? 0 : 300;
    }
    return *this;
  }

  [[nodiscard]] std::vector<float> run(int first_query, int query_count) const {
    std::vector<int> positions(query_count);
    std::ranges::iota(positions, first_query);
    std::vector<int> key_rows(length);
    std::ranges::iota(key_rows | std::views::reverse, 0);
    return run(first_query, positions, std::vector(query_count, std::span<const int>(key_rows)));
  }

  [[nodiscard]] std::vector<float> run(std::size_t first_query, std::span<const int> positions,
                                       std::span<const std::span<const int>> key_rows) const {
    std::vector<float> outputs(positions.size() * query_stride);
    attend({&queries[first_query * query_stride], outputs.data(), query_stride, positions,
            head_count, keys.data(), values.data(), key_stride, key_rows, head_size, 0.4F, softcap,
            window_left, window_right, use_int16});
    return outputs;
  }

  [[nodiscard]] std::vector<double> compute_reference(int position, std::size_t head) const {
    const auto query =
        std::span(queries).subspan((position * query_stride) + (head * head_size), head_size);
    std::vector<double> output(head_size);
    double weight_sum = 0;
    for (int key = std::max(0, position - window_left);
         key < std::min(length, position + window_right + 1); ++key) {
      const std::size_t start = (length - 1 - key) * key_stride;
      const double score = 0.4 * test::dot(query, std::span(keys).subspan(start));
      const double weight = std::exp(softcap ? *softcap * std::tanh(score / *softcap) : score);
      weight_sum += weight;
      for (int i = 0; i < head_size; ++i) output[i] += weight * values[start + i];
    }
    for (double& value : output) value /= weight_sum;
    return output;
  }
};

std::vector<AttentionCase> make_attention_cases() {
  std::vector<AttentionCase> cases;
  for (const bool use_int16 : {false, true}) {
    cases.insert(cases.end(),
                 {{1, 1, 2, 0, 0, {}, use_int16},
                  {150, 3, 16, 149, 0, {}, use_int16},
                  {150, 1, 10, 20, 0, 3.0F, use_int16},
                  {70, 7, 5, 69, 69, {}, use_int16},
                  {140, 2, 8, 5, 5, {}, use_int16},
                  {67, 1, 80, 66, 0, {}, use_int16},
                  AttentionCase{70, 1, 16, 69, 0, {}, use_int16}.with_large_channels()});
  }
  return cases;
}

// In int16, a score's error is about 1e-5 of |query| * |key|: here up to 1e-3.
TEST_P(Kernels, AttendMatchesReferenceSoftmax) {
  for (const AttentionCase& test_case : make_attention_cases()) {
    const auto outputs = test_case.run(0, test_case.length);
    auto output = outputs.begin();
    for (int position = 0; position < test_case.length; ++position) {
      for (int head = 0; head < test_case.head_count; ++head) {
        for (const double expected : test_case.compute_reference(position, head))
          ASSERT_NEAR(*output++, expected, test_case.use_int16 ? 5e-3 : 2e-5);
      }
    }
  }
}

TEST_P(Kernels, SequencesInOneAttentionTaskMatchSeparateTasksExactly) {
  for (const AttentionCase& test_case : make_attention_cases()) {
    if (test_case.length < 70) continue;
    // The sequences differ in length, and the last two in their keys from position 65 on.
    std::vector<std::vector<int>> sequences;
    for (const int length : {66, 70, 69}) {
      sequences.emplace_back(std::from_range, std::views::iota(0, length));
    }
    std::ranges::reverse(std::span(sequences[2]).subspan(65));
    std::vector<int> positions;
    std::vector<std::span<const int>> key_rows;
    std::vector<float> expected;
    for (const std::vector<int>& sequence : sequences) {
      const std::size_t first_query = positions.size();
      positions.append_range(std::views::iota(sequence.size() - 2, sequence.size()));
      key_rows.resize(positions.size(), sequence);
      expected.append_range(
          test_case.run(first_query, std::span(positions).last(2), std::span(key_rows).last(2)));
    }
    EXPECT_EQ(test_case.run(0, positions, key_rows), expected);
  }
}

// Concentrating a head's norm in one channel gives the largest quantized values and accumulator
// sums.
TEST_P(Kernels, Int16AttentionIsAccurateAtAnyMagnitude) {
  for (const float magnitude : {0.0F, 1e-12F, 1.0F, 40.0F, 1e12F}) {
    AttentionCase test_case{70, 1, 8, 69, 0, {}, true};
    for (auto* matrix : {&test_case.queries, &test_case.keys, &test_case.values})
      std::ranges::fill(*matrix, 0.0F);
    for (int row = 0; row < test_case.length; ++row) {
      test_case.queries[row * test_case.query_stride] = test_case.keys[row * test_case.key_stride] =
          -magnitude;
      test_case.values[row * test_case.key_stride] = -magnitude;
    }
    const auto outputs = test_case.run(0, test_case.length);
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      ASSERT_NEAR(outputs[i], i % 8 == 0 ? -magnitude : 0, 2e-3 * magnitude);
    }
  }
}

TEST_P(Kernels, NanKeyPropagatesToOutput) {
  for (const bool use_int16 : {false, true}) {
    AttentionCase test_case{5, 1, 8, 4, 0, {}, use_int16};
    test_case.keys[2 * test_case.key_stride] = std::numeric_limits<float>::quiet_NaN();
    EXPECT_TRUE(std::isnan(test_case.run(4, 1)[0]));
  }
}

TEST_P(Kernels, AttendIsBitExactAcrossQueryChunkSizes) {
  for (const AttentionCase& test_case : make_attention_cases()) {
    const auto expected = test_case.run(0, test_case.length);
    for (const int count : {1, 5, 11}) {
      std::vector<float> chunked_outputs;
      for (int first_query = 0; first_query < test_case.length; first_query += count) {
        const auto chunk_outputs =
            test_case.run(first_query, std::min(count, test_case.length - first_query));
        chunked_outputs.insert(chunked_outputs.end(), chunk_outputs.begin(), chunk_outputs.end());
      }
      ASSERT_EQ(chunked_outputs, expected);
    }
  }
}

}  // namespace
}  // namespace forevec::cpu
