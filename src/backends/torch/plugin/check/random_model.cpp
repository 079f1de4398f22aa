#include "backends/torch/plugin/check/random_model.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>
#include <utility>

#include "backends/torch/plugin.h"

namespace forevec::libtorch {
namespace {

Matrix make_random_matrix(std::mt19937& random, int row_count, int column_count, float mean,
                          float deviation) {
  const float half_range = deviation * std::numbers::sqrt3_v<float>;
  std::uniform_real_distribution uniform(mean - half_range, mean + half_range);
  Matrix matrix = Matrix::zeros(row_count, column_count);
  for (float& value : matrix.values) value = uniform(random);
  return matrix;
}

class RandomWeights final : public Weights {
 public:
  explicit RandomWeights(const ModelConfig& config) : vocab_size_(config.vocab_size) {
    std::mt19937 random;
    const bool has_bias = config.norm_kind == NormKind::layer;
    const auto make_bias = [&](int width) {
      return make_random_matrix(random, has_bias ? 1 : 0, width, 0, 0.1F);
    };
    const auto make_norm = [&](int width) {
      return NormWeights{make_random_matrix(random, 1, width, 1, 0.2F).values,
                         make_bias(width).values};
    };
    const auto make_linear = [&](int output_count, int input_count) {
      const float deviation = 1 / std::sqrt(static_cast<float>(input_count));
      return LinearWeights{make_random_matrix(random, output_count, input_count, 0, deviation),
                           make_bias(output_count).values};
    };
    const int hidden_size = config.hidden_size;
    embedding_table_ = make_random_matrix(random, 1024, hidden_size, 0, 0.1F);
    layer_ = {.attention = {.norm = make_norm(hidden_size),
                            .query = make_linear(config.get_width(Site::attention), hidden_size),
                            .key = make_linear(config.get_width(Site::value), hidden_size),
                            .value = make_linear(config.get_width(Site::value), hidden_size),
                            .output = make_linear(hidden_size, config.get_width(Site::attention))},
              .feed_forward = {.norm = make_norm(hidden_size),
                               .up = make_linear(config.mlp_size, hidden_size),
                               .down = make_linear(hidden_size, config.mlp_size)}};
    if (has_bias) return;
    layer_.attention.query_norm = make_norm(config.head_size);
    layer_.attention.key_norm = make_norm(config.head_size);
    layer_.feed_forward.gate = make_linear(config.mlp_size, hidden_size);
  }

  [[nodiscard]] std::string compute_digest() const override { return "random"; }
  [[nodiscard]] LayerWeights read_layer(int /*index*/) const override { return layer_; }
  [[nodiscard]] NormWeights read_final_norm() const override { return *layer_.feed_forward.norm; }

  [[nodiscard]] TypedLayerWeights read_typed_layer(int /*index*/) const override {
    return transform_layer<TypedLayerWeights>(
        layer_, [](LayerPart, const NormWeights& norm) { return norm; },
        [](LayerPart, const LinearWeights& linear) {
          return TypedLinearWeights{to_typed_matrix(linear.matrix), linear.bias};
        });
  }
  [[nodiscard]] TypedMatrix read_typed_output_embedding(std::int32_t first_token,
                                                        int token_count) const override {
    return to_typed_matrix(read_output_embedding(first_token, token_count));
  }
  [[nodiscard]] const EmbeddingAddends& get_embedding_addends() const override { return addends_; }

  void embed(std::int32_t token, int /*position*/, std::span<float> row,
             int /*token_type*/) const override {
    read_token_embedding(token, row);
  }

  void read_token_embedding(std::int32_t token, std::span<float> row) const override {
    if (token < vocab_size_) {
      std::ranges::copy(embedding_table_.row(token % embedding_table_.row_count), row.begin());
    } else {
      std::ranges::fill(row, 0.0F);
    }
  }

  [[nodiscard]] Matrix read_output_embedding(std::int32_t first_token, int count) const override {
    Matrix rows = Matrix::zeros(count, embedding_table_.column_count);
    for (int i = 0; i < count; ++i) embed(first_token + i, 0, rows.row(i), 0);
    return rows;
  }

 private:
  int vocab_size_;
  Matrix embedding_table_;
  LayerWeights layer_;
  EmbeddingAddends addends_;
};

}  // namespace

ModelConfig make_qwen3_config(std::string name, int layer_count, int hidden_size, int mlp_size,
                              int head_count, int kv_head_count, int head_size, int vocab_size) {
  Rope rope;
  for (int i = 0; i < head_size; i += 2) {
    rope.frequencies.push_back(std::pow(1e6F, -static_cast<float>(i) / head_size));
  }
  return {.family = std::move(name),
          .vocab_size = vocab_size,
          .max_position_embeddings = 8192,
          .hidden_size = hidden_size,
          .mlp_size = mlp_size,
          .head_count = head_count,
          .kv_head_count = kv_head_count,
          .head_size = head_size,
          .layers = std::vector(layer_count, LayerConfig{.rope_index = 0}),
          .ropes = {rope},
          .norm_epsilon = 1e-6F,
          .attention_scale = 1 / std::sqrt(static_cast<float>(head_size))};
}

std::shared_ptr<const Weights> make_random_weights(const ModelConfig& config) {
  return std::make_shared<RandomWeights>(config);
}

std::vector<Token> RandomInputs::make_tokens(int mean_length) {
  std::vector<Token> result(
      std::uniform_int_distribution((mean_length + 1) / 2, mean_length * 3 / 2)(random_));
  for (Token& token : result) token = static_cast<Token>(random_() % config_.vocab_size);
  return result;
}

Text RandomInputs::make_text(int mean_length) {
  Sequence sequence{.tokens = make_tokens(mean_length)};
  sequence.pooling_positions.resize(sequence.tokens.size());
  std::iota(sequence.pooling_positions.begin(), sequence.pooling_positions.end(), 0);
  return {{sequence}, random_()};
}

Batch RandomInputs::make_batch(int sequence_count, int prefix_length, int length) {
  Batch batch{.tokens = std::vector(prefix_length, 1)};
  if (prefix_length > 0) batch.segments.push_back({.row_count = prefix_length});
  for (int i = 0; i < sequence_count; ++i) {
    append_segment(batch, prefix_length > 0 ? std::optional(0) : std::nullopt, length);
  }
  return batch;
}

Batch RandomInputs::make_branching_batch(int text_count, int instruction_count, int length) {
  Batch batch;
  const int root = append_segment(batch, std::nullopt, length);
  for (int text_index = 0; text_index < text_count; ++text_index) {
    // Every second text is too short for a separate attention pass.
    const int parent = append_segment(batch, root, text_index % 2 == 0 ? length : 8);
    for (int i = 0; i < instruction_count; ++i) append_segment(batch, parent, 10);
  }
  return batch;
}

int RandomInputs::append_segment(Batch& batch, std::optional<int> parent, int length) {
  const std::vector<Token> segment_tokens = make_tokens(length);
  const Segment parent_segment = parent ? batch.segments[*parent] : Segment();
  batch.segments.push_back({batch.row_count(), static_cast<int>(segment_tokens.size()),
                            parent_segment.position + parent_segment.row_count, parent});
  batch.tokens.insert(batch.tokens.end(), segment_tokens.begin(), segment_tokens.end());
  return static_cast<int>(batch.segments.size()) - 1;
}

std::vector<Example> RandomInputs::make_examples(int count, int length) {
  std::vector<Example> result;
  while (std::ssize(result) < count)
    result.push_back({result.size(), make_text(length), make_tokens(4), {make_text(12)}});
  return result;
}

TrainingConfig RandomInputs::make_training_config(
    decltype(TrainingConfig::objective) objective) const {
  TrainingConfig training_config{
      .objective = std::move(objective), .lora = Lora(), .dropout = 0.1F};
  for (int layer = 0; layer < config_.layer_count(); ++layer) {
    using enum LayerComponent;
    for (const LayerComponent part : {query, key, value, output, gate, up, down}) {
      if (part == gate && config_.norm_kind == NormKind::layer) continue;
      training_config.modules.push_back(
          {std::to_string(training_config.modules.size()), layer, {part}});
    }
  }
  return training_config;
}

Matrix RandomInputs::make_look_ahead_embeddings() {
  return make_random_matrix(random_, 8, config_.hidden_size, 0, 0.1F);
}

}  // namespace forevec::libtorch
