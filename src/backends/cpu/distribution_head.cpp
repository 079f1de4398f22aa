#include "backends/cpu/distribution_head.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <optional>
#include <ranges>
#include <string>
#include <utility>

#include "backends/cpu/calibration.h"
#include "backends/cpu/operations.h"
#include "backends/cpu/packing.h"
#include "backends/cpu/workers.h"
#include "base/digest.h"

namespace forevec::cpu {
namespace {

// Packing holds one block of the LM head in f32 at a time.
constexpr int block_token_count = 8192;

// Bounds the memory of the logits.
constexpr int max_logit_rows = 64;

// Final hidden states have a large common mean. `compute_activation_transform` keeps the direction
// of the first row in f32, so the first row is set to the mean.
ActivationTransform compute_head_transform(Matrix hidden_states, const LinearWeights& first_block) {
  std::vector<float> mean(hidden_states.column_count);
  for (int row = 0; row < hidden_states.row_count; ++row) {
    accumulate(1.0F / static_cast<float>(hidden_states.row_count), hidden_states.row(row),
               mean.data());
  }
  std::ranges::copy(mean, hidden_states.values.begin());
  return compute_activation_transform(hidden_states, {&first_block});
}

// Replaces logits by the square roots of their softmax.
void apply_root_softmax(std::span<float> logits, std::optional<float> logit_softcap) {
  if (logit_softcap) {
    for (float& logit : logits) logit = *logit_softcap * std::tanh(logit / *logit_softcap);
  }
  const float max_logit = std::ranges::max(logits);
  double sum_of_squares = 0;
  for (float& value : logits) {
    value = std::exp((value - max_logit) / 2);
    sum_of_squares += value * value;
  }
  const auto scale = static_cast<float>(1 / std::sqrt(sum_of_squares));
  for (float& value : logits) value *= scale;
}

void apply_sketch(const VocabularySketch& sketch, std::span<const float> values,
                  std::span<float> output) {
  for (std::size_t dimension = 0; dimension < output.size(); ++dimension) {
    float sum = 0;
    for (int entry = sketch.offsets[dimension]; entry < sketch.offsets[dimension + 1]; ++entry) {
      sum += sketch.weights[entry] * values[sketch.tokens[entry]];
    }
    output[dimension] = sum;
  }
}

}  // namespace

DistributionHead::DistributionHead(const ModelConfig& config, const Weights& weights,
                                   const Settings& settings,
                                   const std::function<Matrix()>& get_calibration_states)
    : config_(config), sketch_(make_vocabulary_sketch(config)) {
  const auto read_block = [&](int block_index) {
    const Token first_token = block_index * block_token_count;
    return LinearWeights{weights.read_output_embedding(
        first_token, std::min(block_token_count, config.vocab_size - first_token))};
  };
  LayerPacker packer(settings.precision, settings.thread_count);
  const std::string key_suffix = fmt::format(
      "{}; weights {}; calibration {}", packer.describe_format(config), weights.compute_digest(),
      compute_digest(std::as_bytes(std::span(settings.calibration_tokens))));

  const Cache cache;
  ActivationTransform transform;
  const int block_count = ceil_div(config.vocab_size, block_token_count);
  for (int block_index = 0; block_index < block_count; ++block_index) {
    const std::string key = fmt::format("vocabulary block {} by {}", block_index, key_suffix);
    std::optional<SharedBytes> packed_block = cache.find(key);
    if (!packed_block) {
      if (settings.precision == Precision::int8 && transform.smoothing_factors.empty()) {
        transform = compute_head_transform(get_calibration_states(), read_block(0));
      }
      packed_block = packer.pack(read_block(block_index), transform);
      cache.store(key, packed_block->bytes);
      if (settings.progress)
        settings.progress("Preparing the vocabulary", block_index + 1, block_count);
    }
    blocks_.push_back(unpack_linear(packed_block->bytes));
    packed_blocks_.push_back(std::move(*packed_block));
  }
}

Matrix DistributionHead::project(const Matrix& hidden_states, Workspace& workspace) const {
  Matrix result = Matrix::zeros(hidden_states.row_count, hidden_states.column_count);
  for_each_distribution(hidden_states, workspace, [&](int row, std::span<const float> roots) {
    apply_sketch(sketch_, roots, result.row(row));
  });
  return result;
}

TokenPredictions DistributionHead::predict_tokens(const Matrix& hidden_states, int token_count,
                                                  int top_k, Workspace& workspace) const {
  TokenPredictions predictions(hidden_states.row_count, std::vector<TokenProbability>(top_k));
  for_each_distribution(hidden_states, workspace, [&](int row, std::span<const float> roots) {
    const auto get_candidate = [&](Token token) {
      return TokenProbability{token, roots[token] * roots[token]};
    };
    std::ranges::partial_sort_copy(
        std::views::iota(0, token_count) | std::views::transform(get_candidate), predictions[row],
        std::greater(), &TokenProbability::probability, &TokenProbability::probability);
  });
  return predictions;
}

void DistributionHead::for_each_distribution(
    const Matrix& hidden_states, Workspace& workspace,
    const std::function<void(int row, std::span<const float> roots)>& callback) const {
  Operations operations(config_, workspace, {});
  for (int first_row = 0; first_row < hidden_states.row_count; first_row += max_logit_rows) {
    Activations rows(workspace.buffers,
                     std::min(max_logit_rows, hidden_states.row_count - first_row),
                     hidden_states.column_count);
    for (int row = 0; row < rows.row_count(); ++row) {
      std::ranges::copy(hidden_states.row(first_row + row), rows[row].begin());
    }
    const Operations::Input input = operations.prepare_linear_input(blocks_.front(), rows, nullptr);
    std::vector<Activations> block_logits;
    block_logits.reserve(blocks_.size());
    for (const Linear& block : blocks_)
      block_logits.push_back(operations.apply_linear(block, input));

    Activations scratch(workspace.buffers, workspace.thread_count, config_.vocab_size);
    parallel_for(workspace.thread_count, rows.row_count(), [&](int row, int worker_index) {
      const std::span<float> logits = scratch[worker_index];
      auto output = logits.begin();
      for (const Activations& block : block_logits)
        output = std::ranges::copy(block[row], output).out;
      apply_root_softmax(logits, config_.logit_softcap);
      callback(first_row + row, logits);
    });
  }
}

}  // namespace forevec::cpu
