#include "backends/cpu/calibration.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>
#include <utility>

#include "model/decoder.h"

namespace forevec::cpu {
namespace {

// Accumulates each channel's root mean square over L2-normalized rows, so that no row dominates.
class ChannelMagnitudes {
 public:
  explicit ChannelMagnitudes(std::size_t channel_count) : squares_(channel_count) {}

  void add_rows(const Matrix& matrix) {
    for (int index = 0; index < matrix.row_count; ++index) {
      const std::span<const float> row = matrix.row(index);
      const float inverse_squared_norm =
          1 / std::transform_reduce(row.begin(), row.end(), row.begin(), 0.0F);
      if (!std::isnormal(inverse_squared_norm)) continue;
      for (std::size_t i = 0; i < row.size(); ++i)
        squares_[i] += row[i] * row[i] * inverse_squared_norm;
    }
  }

  // Returns magnitudes relative to the median channel, clamped to at least `min_magnitude`, since a
  // channel that is small here may be large in other texts.
  [[nodiscard]] std::vector<float> compute_relative_magnitudes(float min_magnitude) const {
    std::vector<float> result = squares_;
    const auto median = result.begin() + (std::ssize(result) / 2);
    std::ranges::nth_element(result, median);
    const float median_square = std::max(*median, 1e-20F);
    std::ranges::transform(squares_, result.begin(), [&](float square) {
      return std::max(std::sqrt(square / median_square), min_magnitude);
    });
    return result;
  }

 private:
  std::vector<float> squares_;
};

// An encoder's text is several sequences, each of which starts with the same special token.
Batch make_calibration_batch(const ModelConfig& config, const std::vector<Token>& tokens) {
  Batch batch{.tokens = tokens};
  for (int row = 0; row < batch.row_count(); ++row) {
    if (row == 0 || (config.is_encoder && tokens[row] == tokens.front())) {
      batch.segments.push_back({.first_row = row});
    }
    ++batch.segments.back().row_count;
  }
  return batch;
}

}  // namespace

// SmoothQuant with alpha = 0.5: moves half of each input channel's magnitude into the weights.
//
// `sink` is the first token's row (the attention sink). That row is large and nearly cancels in
// trained weights, whereas its rounding errors do not cancel.
ActivationTransform compute_activation_transform(const Matrix& inputs,
                                                 const std::vector<const LinearWeights*>& linears) {
  ChannelMagnitudes input_channels(inputs.column_count);
  input_channels.add_rows(inputs);
  ChannelMagnitudes weight_channels(inputs.column_count);
  for (const LinearWeights* linear : linears) weight_channels.add_rows(linear->matrix);
  const std::vector<float> input_magnitudes = input_channels.compute_relative_magnitudes(0.05F);
  const std::vector<float> weight_magnitudes = weight_channels.compute_relative_magnitudes(1e-4F);

  const std::size_t padded_size = round_up(inputs.column_count, block_size);
  ActivationTransform result{.sink = std::vector(padded_size, 0.0F),
                             .sink_projection = std::vector(padded_size, 0.0F),
                             .smoothing_factors = std::vector(padded_size, 1.0F)};
  // Without random signs, channels with a common mean would sum to one outlier per Hadamard block.
  std::minstd_rand sign_generator;
  float sum_of_squares = 0;
  for (int i = 0; i < inputs.column_count; ++i) {
    result.smoothing_factors[i] = std::sqrt(weight_magnitudes[i] / input_magnitudes[i]) *
                                  (sign_generator() % 2 == 0 ? 1.0F : -1.0F);
    sum_of_squares += std::pow(inputs.values[i] * result.smoothing_factors[i], 2.0F);
  }
  for (int i = 0; i < inputs.column_count && std::isnormal(sum_of_squares); ++i) {
    result.sink[i] = inputs.values[i] / std::sqrt(sum_of_squares);
    result.sink_projection[i] =
        result.sink[i] * result.smoothing_factors[i] * result.smoothing_factors[i];
  }
  return result;
}

Operations::Input Calibration::Observer::prepare_linear_input(const Linear& linear,
                                                              const Activations& x,
                                                              const Norm* norm) {
  inputs[&linear] = norm != nullptr ? Operations::apply_norm(x, *norm).to_matrix() : x.to_matrix();
  return Operations::prepare_linear_input(linear, x, norm);
}

Calibration::Calibration(const ModelConfig& config, const Weights& weights,
                         const std::vector<Token>& tokens, int thread_count)
    : config_(config),
      workspace_(Precision::f32, thread_count),
      observer_(config, workspace_, {}),
      packer_(Precision::f32, thread_count),
      batch_(make_calibration_batch(config, tokens)),
      layout_(config, batch_),
      hidden_states_(observer_.embed(weights, batch_, layout_)) {}

CalibratedLayer Calibration::calibrate_next_layer(const LayerWeights& weights) {
  const SharedBytes packed_layer = packer_.pack(weights, {});
  const PreparedLayer layer = unpack_layer(packed_layer.bytes);
  auto outputs = run_layer(observer_, config_.layers[layer_index_++], layer, layout_,
                           {Site::hidden, layout_.rows}, std::move(hidden_states_));
  hidden_states_ = std::move(outputs.hidden);

  ActivationTransforms transforms;
  const auto add_transform = [&](const Linear& observed_linear,
                                 const std::vector<const LinearWeights*>& linears) {
    const ActivationTransform transform =
        compute_activation_transform(observer_.inputs.extract(&observed_linear).mapped(), linears);
    for (const LinearWeights* linear : linears) transforms[linear] = transform;
  };
  const auto& [attention, feed_forward] = weights;
  add_transform(layer.attention.query, {&attention.query, &attention.key, &attention.value});
  add_transform(layer.attention.output, {&attention.output});
  add_transform(layer.feed_forward.up, feed_forward.gate
                                           ? std::vector{&*feed_forward.gate, &feed_forward.up}
                                           : std::vector{&feed_forward.up});
  add_transform(layer.feed_forward.down, {&feed_forward.down});
  return {std::move(transforms),
          packed_layer,
          {outputs.attention.to_matrix(), outputs.aligned.to_matrix(), hidden_states_.to_matrix()}};
}

}  // namespace forevec::cpu
