#include "backends/torch/loader/frozen_linear_kernels.h"

#include <algorithm>
#include <deque>
#include <random>
#include <utility>
#include <vector>

#include "backends/cpu/dense.h"
#include "backends/cpu/operations.h"
#include "backends/cpu/packed_weight_cache.h"
#include "backends/cpu/packing.h"
#include "backends/torch/loader/guards.h"

namespace forevec::libtorch {
namespace {

Matrix transpose(const Matrix& matrix) {
  Matrix result = Matrix::zeros(matrix.column_count, matrix.row_count);
  constexpr int block_rows = 16;  // Fills one cache line of the result.
  for (int first_row = 0; first_row < matrix.row_count; first_row += block_rows) {
    for (int column = 0; column < matrix.column_count; ++column) {
      for (int row = first_row; row < std::min(first_row + block_rows, matrix.row_count); ++row) {
        result.row(column)[row] = matrix.row(row)[column];
      }
    }
  }
  return result;
}

// Gradients are not calibrated: only random signs and the Hadamard transform reduce their outliers.
cpu::ActivationTransform make_random_sign_transform(int channel_count) {
  const std::vector<float> zeros(cpu::round_up(channel_count, cpu::block_size));
  cpu::ActivationTransform transform{
      .sink = zeros, .sink_projection = zeros, .smoothing_factors = zeros};
  std::minstd_rand sign_generator;
  for (float& factor : transform.smoothing_factors) factor = sign_generator() % 2 == 0 ? 1 : -1;
  return transform;
}

SharedBytes pack_transposed(cpu::LayerPacker& packer, LayerWeights layer) {
  cpu::ActivationTransforms transforms;
  visit_linears(skip_absent([&](LayerComponent, LinearWeights& linear) {
                  linear = {.matrix = transpose(linear.matrix)};
                  transforms[&linear] = make_random_sign_transform(linear.matrix.column_count);
                }),
                layer);
  return packer.pack(layer, transforms);
}

class CpuLinearKernels final : public FrozenLinearKernels {
 public:
  CpuLinearKernels(Model model, int depth, cpu::Settings settings)
      : model_(std::move(model)),
        settings_(std::move(settings)),
        weight_cache_(model_.config, *model_.weights, settings_),
        forward_layers_(weight_cache_.get_layers(depth)) {
    cpu::LayerPacker packer(settings_.precision, settings_.thread_count);
    for (int layer = 0; layer < depth; ++layer) {
      packed_layers_.push_back(pack_transposed(packer, model_.weights->read_layer(layer)));
      backward_layers_.push_back(cpu::unpack_layer(packed_layers_.back().bytes));
      if (settings_.progress) settings_.progress("Preparing to train", layer + 1, depth);
    }
    for (int worker_index = 0; worker_index < settings_.thread_count; ++worker_index) {
      workspaces_.emplace_back(settings_.precision, 1);
    }
  }

  void multiply(int worker_index, int layer, LayerComponent component, Direction direction,
                int row_count, const float* input, float* output) override {
    const cpu::Linear* linear = &get_linear(forward_layers_[layer], component);
    const cpu::Linear* transposed_linear =
        &get_linear(std::as_const(backward_layers_[layer]), component);
    if (direction == Direction::backward) std::swap(linear, transposed_linear);
    call_host([&] {
      cpu::Workspace& workspace = workspaces_.at(worker_index);
      cpu::Operations operations(model_.config, workspace, {});
      cpu::Activations x(workspace.buffers, row_count, transposed_linear->output_count);
      for (int row = 0; row < row_count; ++row, input += x.width())
        std::copy_n(input, x.width(), x[row].data());
      const cpu::Activations y =
          operations.apply_linear(*linear, operations.prepare_linear_input(*linear, x, nullptr));
      for (int row = 0; row < row_count; ++row) output = std::ranges::copy(y[row], output).out;
    });
  }

  void accumulate_matmul(float scale, MatrixView a, MatrixView b, float* sum) const override {
    call_host([&] { cpu::accumulate_matmul(scale, a, b, sum); });
  }

 private:
  Model model_;
  cpu::Settings settings_;
  cpu::PackedWeightCache weight_cache_;
  std::span<const cpu::PreparedLayer> forward_layers_;
  std::vector<SharedBytes> packed_layers_;
  std::vector<cpu::PreparedLayer> backward_layers_;
  std::deque<cpu::Workspace> workspaces_;
};

}  // namespace

std::shared_ptr<FrozenLinearKernels> make_frozen_linear_kernels(const Model& model, int depth,
                                                                cpu::Settings settings) {
  return std::make_shared<CpuLinearKernels>(model, depth, std::move(settings));
}

}  // namespace forevec::libtorch
