#include "model/checkpoint.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <utility>

#include "base/digest.h"
#include "base/fail.h"

namespace forevec {
namespace {

constexpr int distance_bucket_count = 32;

// T5's buckets, as MPNet uses them: half for each direction, exact below a distance of 8, and
// logarithmic from there to 128.
int get_distance_bucket(int query_minus_key) {
  constexpr int side_count = distance_bucket_count / 2;
  constexpr int exact_count = side_count / 2;
  int bucket = std::abs(query_minus_key);
  if (bucket >= exact_count) {
    const auto step_count = static_cast<int>(2 * std::log2(1.0 * bucket / exact_count));
    bucket = std::min(exact_count + step_count, side_count - 1);
  }
  return bucket + (query_minus_key < 0 ? side_count : 0);
}

}  // namespace

Checkpoint::Checkpoint(const Architecture& architecture, std::string config_digest,
                       TensorMap tensors, std::optional<Adapter> adapter,
                       Matrix look_ahead_embeddings)
    : config_(architecture.model_config),
      tensor_names_(architecture.tensor_names),
      config_digest_(std::move(config_digest)),
      tensors_(std::move(tensors)),
      adapter_(std::move(adapter)),
      look_ahead_embeddings_(std::move(look_ahead_embeddings)),
      token_embedding_(
          load_embedding(tensor_names_.token_embedding, config_.vocab_size, config_.hidden_size)) {
  const int hidden_size = config_.hidden_size;
  if (const auto& name = tensor_names_.position_embedding) {
    position_embedding_ = load_embedding(
        *name, tensor_names_.position_offset + config_.max_position_embeddings, hidden_size);
  }
  if (const auto& name = tensor_names_.token_types) {
    token_types_ = load_embedding(*name, tensor_names_.token_type_count, hidden_size);
  }
  if (const auto& name = tensor_names_.relative_attention_bias) {
    relative_attention_bias_ = load_embedding(*name, distance_bucket_count, config_.head_count);
  }
  if (const auto& name = tensor_names_.embedding_norm)
    embedding_norm_ = load_norm(*name, hidden_size);
  for (int index = 0; index < config_.layer_count(); ++index) layers_.push_back(load_layer(index));
  if (config_.has_final_norm) final_norm_ = load_norm(tensor_names_.final_norm, hidden_size);
  tensors_.check_all_consumed();
  if (!adapter_) return;
  head_update_ = adapter_->load_linear("lm_head", config_.vocab_size, config_.hidden_size);
  if (config_.label_count > 0) {
    const auto& head = tensor_names_.head;
    if (head.dense)
      dense_update_ = adapter_->load_linear(head.dense->name, hidden_size, hidden_size);
    classifier_update_ =
        adapter_->load_linear(head.classifier.name, config_.label_count, hidden_size);
  }
  channel_scales_ = adapter_->read_channel_scales(config_.hidden_size);
  adapter_->tensors().check_all_consumed();
}

Tensor Checkpoint::load_tensor(const std::string& name, const Shape& shape) {
  const Tensor tensor = tensors_.consume(name, shape);
  const bool is_replaced = adapter_ && adapter_->tensors().contains(name);
  return is_replaced ? adapter_->tensors().consume(name, shape) : tensor;
}

Checkpoint::Norm Checkpoint::load_norm(const std::string& module, int width) {
  Norm norm{.weight = load_tensor(module + ".weight", {width})};
  if (tensor_names_.has_norm_bias) norm.bias = load_tensor(module + ".bias", {width});
  return norm;
}

Checkpoint::Embedding Checkpoint::load_embedding(const std::string& module, int row_count,
                                                 int column_count) {
  return {load_tensor(module + ".weight", {row_count, column_count}),
          adapter_ ? adapter_->load_embedding(module, row_count, column_count) : std::nullopt};
}

Checkpoint::Linear Checkpoint::load_linear(const std::string& prefix, const LinearModule& module,
                                           const ProjectionShape& shape) {
  const std::string name = prefix + module.name;
  const int input_count = shape.input_count;
  const int row_count = shape.module_row_count;
  Linear linear{.matrix = load_tensor(name + ".weight", tensor_names_.is_transposed
                                                            ? Shape{input_count, row_count}
                                                            : Shape{row_count, input_count}),
                .first_row = shape.first_row,
                .row_count = shape.output_count};
  if (module.has_bias) linear.bias = load_tensor(name + ".bias", {row_count});
  if (adapter_) linear.update = adapter_->load_linear(name, row_count, input_count);
  return linear;
}

LayerParameters<Checkpoint::Norm, Checkpoint::Linear> Checkpoint::load_layer(int index) {
  const std::string prefix = tensor_names_.layers + "." + std::to_string(index) + ".";
  const LayerModules modules = tensor_names_.get_layer_modules(index);
  return transform_layer<LayerParameters<Norm, Linear>>(
      modules,
      [&](LayerPart part, const std::string& name) {
        const bool is_per_head = part == LayerPart::query_norm || part == LayerPart::key_norm;
        return load_norm(prefix + name, is_per_head ? config_.head_size : config_.hidden_size);
      },
      [&](LayerPart part, const LinearModule& module) {
        return load_linear(prefix, module, get_projection_shape(config_, modules, part));
      });
}

NormWeights Checkpoint::read(const Norm& norm) const {
  NormWeights weights{.weight = norm.weight.read()};
  for (float& weight : weights.weight) weight += tensor_names_.norm_weight_offset;
  if (norm.bias) weights.bias = norm.bias->read();
  return weights;
}

LinearWeights Checkpoint::read(const Linear& linear) const {
  LinearWeights weights{.matrix =
                            tensor_names_.is_transposed
                                ? linear.matrix.read_columns(linear.first_row, linear.row_count)
                                : linear.matrix.read_rows(linear.first_row, linear.row_count)};
  if (linear.update) linear.update->merge(linear.first_row, weights.matrix);
  weights.bias = linear.read_bias();
  return weights;
}

std::vector<float> Checkpoint::Linear::read_bias() const {
  std::vector<float> values(bias ? row_count : 0);
  if (bias) bias->read(first_row, values);
  return values;
}

void Checkpoint::Embedding::read(int index, std::span<float> row) const {
  if (index < 0 || index >= table.shape[0]) {
    fail("{}: {} has {} rows, but the input needs row {}; the tokenizer may be another model's",
         table.file->path().string(), table.name, table.shape[0], index);
  }
  table.read(index * table.shape[1], row);
  if (update) update->add_row(index, row);
}

Matrix Checkpoint::Embedding::read_rows_from(int first_row) const {
  Matrix matrix = table.read_rows(first_row, static_cast<int>(table.shape[0]) - first_row);
  for (int row = 0; update && row < matrix.row_count; ++row)
    update->add_row(first_row + row, matrix.row(row));
  return matrix;
}

std::string Checkpoint::compute_digest() const {
  return forevec::compute_digest(config_digest_ + tensors_.files().compute_digest() +
                                 (adapter_ ? adapter_->compute_digest() : ""));
}

LayerWeights Checkpoint::read_layer(int index) const {
  const auto read_parameter = [&](LayerPart, const auto& parameter) { return read(parameter); };
  return transform_layer<LayerWeights>(layers_.at(index), read_parameter, read_parameter);
}

TypedLayerWeights Checkpoint::read_typed_layer(int index) const {
  return transform_layer<TypedLayerWeights>(
      layers_.at(index), [&](LayerPart, const Norm& norm) { return read(norm); },
      [&](LayerPart, const Linear& linear) {
        return TypedLinearWeights{
            linear.update || tensor_names_.is_transposed
                ? to_typed_matrix(read(linear).matrix)
                : linear.matrix.read_typed_rows(linear.first_row, linear.row_count),
            linear.read_bias()};
      });
}

NormWeights Checkpoint::read_final_norm() const {
  return final_norm_ ? read(*final_norm_) : NormWeights();
}

const EmbeddingAddends& Checkpoint::get_embedding_addends() const {
  std::call_once(has_embedding_addends_, [&] {
    if (position_embedding_)
      embedding_addends_.positions =
          position_embedding_->read_rows_from(tensor_names_.position_offset);
    if (token_types_) embedding_addends_.token_types = token_types_->read_rows_from(0);
    if (embedding_norm_) embedding_addends_.norm = read(*embedding_norm_);
  });
  return embedding_addends_;
}

void Checkpoint::read_token_embedding(std::int32_t token, std::span<float> row) const {
  if (const int look_ahead_index = token - config_.vocab_size;
      look_ahead_index >= 0 && look_ahead_index < look_ahead_embeddings_.row_count) {
    std::ranges::copy(look_ahead_embeddings_.row(look_ahead_index), row.begin());
  } else {
    token_embedding_.read(token, row);
    for (float& value : row) value *= tensor_names_.embedding_scale;
  }
}

void Checkpoint::embed(std::int32_t token, int position, std::span<float> row,
                       int token_type) const {
  read_token_embedding(token, row);
  const auto add_row = [&](const Matrix& table, int index, std::string_view kind) {
    if (index < 0 || index >= table.row_count) {
      fail("the input has {} {}, but the model has only {} of them", kind, index, table.row_count);
    }
    std::ranges::transform(row, table.row(index), row.begin(), std::plus());
  };
  const EmbeddingAddends& addends = get_embedding_addends();
  if (token_types_) add_row(addends.token_types, token_type, "token type");
  if (position_embedding_) add_row(addends.positions, position, "position");
  if (embedding_norm_) apply_layer_norm(addends.norm, config_.norm_epsilon, row);
}

std::vector<float> Checkpoint::read_relative_attention_bias() const {
  if (!relative_attention_bias_) return {};
  const Matrix buckets = relative_attention_bias_->read_rows_from(0);
  std::vector<float> bias;
  for (int head = 0; head < config_.head_count; ++head) {
    for (int distance = 1 - config_.max_position_embeddings;
         distance < config_.max_position_embeddings; ++distance) {
      bias.push_back(buckets.row(get_distance_bucket(distance))[head]);
    }
  }
  return bias;
}

const TensorMap& Checkpoint::find_tensor_map(const std::string& name) const {
  return adapter_ && adapter_->tensors().contains(name) ? adapter_->tensors() : tensors_;
}

ClassificationHead Checkpoint::read_classification_head() const {
  const auto get_tensor = [&](const std::string& name, const Shape& shape) {
    return find_tensor_map(name).get(name, shape);
  };
  const int hidden_size = config_.hidden_size;
  const auto read_linear = [&](const LinearModule& module, int row_count,
                               const std::optional<LinearUpdate>& update) {
    LinearWeights linear{
        get_tensor(module.name + ".weight", {row_count, hidden_size}).read_matrix()};
    if (module.has_bias) linear.bias = get_tensor(module.name + ".bias", {row_count}).read();
    if (update) update->merge(0, linear.matrix);
    return linear;
  };
  const auto& names = tensor_names_.head;
  ClassificationHead head{
      .pooling = names.pooling,
      .activation = names.activation,
      .classifier = read_linear(names.classifier, config_.label_count, classifier_update_)};
  if (names.dense) head.dense = read_linear(*names.dense, hidden_size, dense_update_);
  if (names.norm) {
    head.norm = {get_tensor(*names.norm + ".weight", {hidden_size}).read()};
    if (tensor_names_.has_norm_bias)
      head.norm->bias = get_tensor(*names.norm + ".bias", {hidden_size}).read();
  }
  return head;
}

// The LM head is looked up lazily, since most embedding methods do not need it.
const Tensor& Checkpoint::find_output_embedding() const {
  if (config_.is_encoder) fail("this model is an encoder, so it cannot predict the next word");
  const std::string name = "lm_head.weight";
  const TensorMap& tensors = find_tensor_map(name);
  if (!tensors.contains(name) && !tensor_names_.has_tied_embeddings) {
    fail(
        "{} has no {}, so this model cannot predict words: use a model that was saved with its "
        "language-model head",
        tensors.files().path().string(), name);
  }
  return tensors.contains(name) ? tensors.get(name, token_embedding_.table.shape)
                                : token_embedding_.table;
}

TypedMatrix Checkpoint::read_typed_output_embedding(std::int32_t first_token,
                                                    int token_count) const {
  return head_update_ || !channel_scales_.empty()
             ? to_typed_matrix(read_output_embedding(first_token, token_count))
             : find_output_embedding().read_typed_rows(first_token, token_count);
}

Matrix Checkpoint::read_output_embedding(std::int32_t first_token, int token_count) const {
  Matrix matrix = find_output_embedding().read_rows(first_token, token_count);
  if (head_update_) head_update_->merge(first_token, matrix);
  // Divide by the channel scales, so that rescaled hidden states give the original logits.
  for (int row = 0; row < token_count; ++row) {
    std::ranges::transform(matrix.row(row), channel_scales_, matrix.row(row).begin(),
                           std::divides());
  }
  return matrix;
}

}  // namespace forevec
