// CTest runs these tests once per value of ONEDNN_MAX_CPU_ISA.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <vector>

#include "backends/cpu/dense.h"
#include "backends/cpu/gemm_kernel.h"
#include "backends/cpu/operations.h"
#include "backends/cpu/packing.h"
#include "backends/cpu/workers.h"
#include "cpu/random_generator.h"
#include "cpu/targets.h"

namespace forevec::cpu {
namespace {

TEST(Linear, GemmNeverUsesReferenceKernel) {
  if (!get_instruction_set().has_avx2)
    GTEST_SKIP() << "oneDNN has no optimized kernels for " << get_instruction_set().name;
  for (const Precision precision : {Precision::int8, Precision::bf16, Precision::f32}) {
    const auto gemm_kernel = make_onednn_gemm(precision);
    parallel_for(1, 1, [&](int, int) {
      for (const int input_count : {64, 960, 2560, 12288}) {
        for (const int row_count : {1, 2, 22, 40, tile_rows}) {
          EXPECT_THAT(gemm_kernel->get_kernel_name(row_count, input_count),
                      testing::Not(testing::HasSubstr("ref")));
        }
      }
    });
  }
}

constexpr int channel_count = 128;

// Returns rows that reach the quantization bounds: nearly constant, of constant magnitude, and
// heavy-tailed.
Matrix make_extreme_rows() {
  test::RandomGenerator generator(1);
  Matrix matrix = Matrix::zeros(tile_columns, channel_count);
  for (int i = 0; i < matrix.row_count; ++i) {
    std::ranges::transform(
        generator.sample_normal(channel_count, static_cast<float>((i % 3) - 1) * 30),
        matrix.row(i).begin(), [&](float x) {
          if (i % 4 == 1) return std::copysign(1.0F, x);
          return i % 4 == 2 ? x * x * x : x;
        });
  }
  return matrix;
}

// A packed tile of those rows. Its integer weights are recovered by multiplying by the negated
// identity matrix.
class Int8Tile {
 public:
  explicit Int8Tile(GemmKernel& gemm_kernel)
      : gemm_kernel_(gemm_kernel), tile_(gemm_kernel.get_tile_size(channel_count)) {
    parallel_for(1, 1,
                 [&](int, int) { gemm_kernel.pack(make_extreme_rows(), tile_.data(), epilogue_); });
    std::vector<int> negated_identity(std::size_t{channel_count} * channel_count);
    for (int i = 0; i < channel_count; ++i) negated_identity[(i * channel_count) + i] = -1;
    negated_weights_ = multiply(negated_identity);
  }

  void expect_exact(const std::vector<int>& quantized) {
    const std::vector<int> sums = multiply(quantized);
    for (std::size_t i = 0; i < sums.size(); ++i) {
      int expected = 0;
      for (std::size_t k = 0; k < channel_count; ++k) {
        expected -= quantized[(i / tile_columns * channel_count) + k] *
                    negated_weights_[(k * tile_columns) + (i % tile_columns)];
      }
      ASSERT_EQ(sums[i], expected) << quantized.size() / channel_count << " rows";
    }
  }

 private:
  std::vector<int> multiply(const std::vector<int>& quantized) {
    const std::size_t row_count = quantized.size() / channel_count;
    const std::size_t row_size = gemm_kernel_.get_row_size(channel_count);
    std::vector<std::byte> input(tile_rows * row_size);
    for (std::size_t i = 0; i < quantized.size(); ++i) {
      input[(i / channel_count * row_size) + (i % channel_count)] =
          static_cast<std::byte>(quantized[i] + 128);
    }
    std::vector<float> accumulators(std::size_t{tile_rows} * tile_columns);
    parallel_for(1, 1, [&](int, int) {
      gemm_kernel_.multiply(static_cast<int>(row_count), channel_count, input.data(), tile_.data(),
                            accumulators.data());
    });
    std::vector<int> sums(row_count * tile_columns);
    for (std::size_t i = 0; i < sums.size(); ++i)
      sums[i] =
          std::bit_cast<int>(accumulators[i]) - epilogue_.zero_point_offsets[i % tile_columns];
    return sums;
  }

  GemmKernel& gemm_kernel_;
  std::vector<std::byte> tile_;
  EpilogueParameters epilogue_;
  std::vector<int> negated_weights_;
};

// Without VNNI this kernel is unused, and only inputs <= 0 are safe from saturation.
TEST(Linear, OneDnnIsExact) {
  const auto gemm_kernel = make_onednn_gemm(Precision::int8);
  Int8Tile tile(*gemm_kernel);
  for (const std::size_t row_count : {1, 2, 7, 33}) {
    tile.expect_exact(test::RandomGenerator(2).sample_integers(
        row_count * channel_count, -127, get_instruction_set().has_vnni ? 127 : 0));
  }
}

class Int16Accumulation : public test::SimdTargetTest {};
INSTANTIATE_TEST_SUITE_P(Targets, Int16Accumulation, test::get_supported_targets(),
                         test::get_target_name);

// Sums are largest when inputs and weights are parallel, so both use the same rows.
TEST_P(Int16Accumulation, IsExactAtQuantizationBounds) {
  const auto gemm_kernel = make_int16_accumulate_gemm();
  const Matrix matrix = make_extreme_rows();
  std::vector<int> quantized;
  for (int i = 0; i < matrix.row_count; ++i) {
    const auto [min_value, max_value] = std::ranges::minmax(matrix.row(i));
    const float scale = compute_int8_scale(std::max(max_value, -min_value),
                                           gemm_kernel->get_min_input_scale(matrix.row(i)));
    for (const float x : matrix.row(i))
      quantized.push_back(static_cast<int>(std::lrint(x / scale)));
  }
  Int8Tile(*gemm_kernel).expect_exact(quantized);
}

// Returns the RMS error of a layer with unit-variance outputs and unaligned sizes.
double compute_linear_error(Precision precision, int row_count) {
  constexpr int input_count = 100;
  constexpr int output_count = 70;
  test::RandomGenerator generator(2);
  const LinearWeights linear{
      {output_count, input_count,
       generator.sample_normal(std::size_t{output_count} * input_count, 0, 0.1F)},
      generator.sample_normal(output_count)};
  const ActivationTransform transform{.sink = generator.sample_normal(128, 0, 0.1F),
                                      .sink_projection = generator.sample_normal(128, 0, 0.01F),
                                      .smoothing_factors = generator.sample_normal(128, 1, 0.1F)};
  const SharedBytes packed_layer = LayerPacker(precision, 2).pack(linear, transform);
  const Linear layer = unpack_linear(packed_layer.bytes);

  BufferPool buffers;
  Activations x(buffers, row_count, input_count);
  for (int row = 0; row < row_count; ++row)
    std::ranges::copy(generator.sample_normal(input_count), x[row].begin());
  const ModelConfig config;
  Workspace workspace(precision, 2);
  Operations operations(config, workspace, {});
  const Activations y =
      operations.apply_linear(layer, operations.prepare_linear_input(layer, x, nullptr));

  double squared_error = 0;
  for (int row = 0; row < row_count; ++row) {
    for (int output = 0; output < output_count; ++output) {
      const double error =
          y[row][output] - test::dot(x[row], linear.matrix.row(output)) - linear.bias[output];
      squared_error += error * error;
    }
  }
  return std::sqrt(squared_error / row_count / output_count);
}

TEST(Linear, MatchesReferenceMatmul) {
  for (const int row_count : {1, 33, 300}) {
    EXPECT_LT(compute_linear_error(Precision::f32, row_count), 1e-6);
    EXPECT_LT(compute_linear_error(Precision::bf16, row_count), 4e-3);
    EXPECT_LT(compute_linear_error(Precision::int8, row_count), 1.5e-2);
  }
}

void expect_accumulated_matmul(MatrixView a, MatrixView b) {
  const auto get_element = [](MatrixView x, int row, int column) -> double {
    return x
        .values[x.is_column_major ? (column * x.row_count) + row : (row * x.column_count) + column];
  };
  Matrix sum = Matrix::zeros(a.row_count, b.column_count);
  std::ranges::fill(sum.values, 3.0F);
  accumulate_matmul(0.5F, a, b, sum.values.data());
  for (int row = 0; row < a.row_count; ++row) {
    for (int column = 0; column < b.column_count; ++column) {
      double expected = 3;
      for (int i = 0; i < a.column_count; ++i)
        expected += 0.5 * get_element(a, row, i) * get_element(b, i, column);
      ASSERT_NEAR(sum.row(row)[column], expected, 1e-4);
    }
  }
}

TEST(Linear, AccumulateMatmulSupportsBothMemoryOrders) {
  test::RandomGenerator generator(4);
  const std::vector<float> a = generator.sample_normal(5000);
  const std::vector<float> b = generator.sample_normal(5000);
  for (const int rank : {1, 16}) {
    for (const int row_count : {1, 37}) {
      for (const bool is_column_major : {false, true}) {
        expect_accumulated_matmul({a.data(), row_count, 100},
                                  {b.data(), 100, rank, is_column_major});
        expect_accumulated_matmul({a.data(), row_count, rank},
                                  {b.data(), rank, 100, is_column_major});
        expect_accumulated_matmul({a.data(), rank, row_count, is_column_major},
                                  {b.data(), row_count, 100});
      }
    }
  }
}

}  // namespace
}  // namespace forevec::cpu
