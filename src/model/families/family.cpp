#include "model/families/family.h"

#include <fmt/format.h>

#include <cmath>

namespace forevec {

Architecture read_llama_like(const Json& config, const ConfigDefaults& defaults) {
  constexpr int max_head_size_or_count = 4096;
  ModelConfig model_config;
  model_config.vocab_size = read_size(config, "vocab_size", defaults.vocab_size);
  model_config.max_position_embeddings =
      read_size(config, "max_position_embeddings", defaults.max_position_embeddings);
  model_config.hidden_size = read_size(config, "hidden_size", defaults.hidden_size);
  model_config.mlp_size = read_size(config, "intermediate_size", defaults.mlp_size);
  model_config.head_count =
      read_size(config, "num_attention_heads", defaults.head_count, max_head_size_or_count);
  // Null means `head_count`.
  const bool has_kv_head_count = config.contains("num_key_value_heads");
  model_config.kv_head_count =
      read_size(config, "num_key_value_heads",
                has_kv_head_count ? model_config.head_count
                                  : defaults.kv_head_count.value_or(model_config.head_count));
  if (model_config.head_count % model_config.kv_head_count != 0) {
    config.reject(fmt::format("has {} attention heads, which {} key-value heads do not divide",
                              model_config.head_count, model_config.kv_head_count));
  }
  model_config.head_size =
      read_size(config, "head_dim",
                defaults.head_size.value_or(model_config.hidden_size / model_config.head_count),
                max_head_size_or_count);
  model_config.layers.assign(
      read_size(config, "num_hidden_layers", defaults.layer_count, max_layer_count),
      {.rope_index = 0});
  model_config.norm_epsilon = read_positive_float(config, "rms_norm_eps", defaults.norm_epsilon);
  model_config.activation = read_activation(config, defaults.activation_key, defaults.activation);
  model_config.attention_scale = static_cast<float>(1 / std::sqrt(model_config.head_size));
  return {model_config,
          {.has_tied_embeddings = config.get("tie_word_embeddings", defaults.has_tied_embeddings)}};
}

int read_size(const Json& config, std::string_view key, int default_value, int max_value) {
  const int size = config.get(key, default_value);
  if (size < 1 || size > max_value) {
    config.reject(
        fmt::format("sets \"{}\" to {}, but it must be from 1 to {}", key, size, max_value));
  }
  return size;
}

float read_positive_float(const Json& value) {
  const auto number = value.as<float>();
  if (!std::isnormal(number) || number < 0) {
    value.reject(fmt::format("is {}, but must be positive", value.format_excerpt()));
  }
  return number;
}

float read_positive_float(const Json& config, std::string_view key, float default_value) {
  const auto value = config.find(key);
  return value ? read_positive_float(*value) : default_value;
}

Activation read_activation(const Json& config, std::string_view key, Activation default_value) {
  const auto value = config.find(key);
  if (!value) return default_value;
  const auto name = value->as<std::string>();
  if (name == "silu" || name == "swish") return Activation::silu;
  if (name == "gelu") return Activation::gelu;
  if (name == "gelu_pytorch_tanh" || name == "gelu_new" || name == "gelu_fast") {
    return Activation::gelu_tanh;
  }
  value->reject(
      fmt::format("is {}, but forevec supports only silu, gelu and gelu_pytorch_tanh (gelu_new)",
                  value->format_excerpt()));
}

std::optional<int> read_sliding_window(const Json& config, std::optional<int> default_value) {
  if (!config.contains("sliding_window")) return default_value;
  if (!config.find("sliding_window")) return std::nullopt;
  return read_size(config, "sliding_window", 0);
}

std::vector<Json> read_per_layer_list(const Json& list, const ModelConfig& model_config) {
  std::vector<Json> items = list.items();
  if (items.size() != model_config.layers.size()) {
    list.reject(
        fmt::format("has {} items for {} layers", items.size(), model_config.layer_count()));
  }
  return items;
}

void set_sliding_windows(const Json& config, ModelConfig& model_config, std::optional<int> window,
                         const std::function<bool(int layer)>& uses_sliding_window) {
  const auto list = config.find("layer_types");
  const auto layer_types = list ? read_per_layer_list(*list, model_config) : std::vector<Json>();
  for (int layer = 0; layer < model_config.layer_count(); ++layer) {
    if (!list) {
      if (uses_sliding_window(layer)) model_config.layers[layer].window = window;
    } else if (layer_types[layer].as<std::string>() == "sliding_attention") {
      if (!window) layer_types[layer].reject("is sliding_attention, but no window is in use");
      model_config.layers[layer].window = window;
    } else if (layer_types[layer].as<std::string>() != "full_attention") {
      layer_types[layer].reject(
          fmt::format("is {}, but forevec supports only full_attention and sliding_attention",
                      layer_types[layer].format_excerpt()));
    }
  }
}

void set_attention_bias(const Json& config, TensorNames& tensor_names) {
  auto& block = tensor_names.layer.attention;
  for (LinearModule* linear : {&block.query, &block.key, &block.value, &block.output}) {
    linear->has_bias = config.get("attention_bias", false);
  }
}

void set_mlp_bias(const Json& config, TensorNames& tensor_names) {
  auto& block = tensor_names.layer.feed_forward;
  for (LinearModule* linear : {&block.gate.value(), &block.up, &block.down}) {
    linear->has_bias = config.get("mlp_bias", false);
  }
}

void add_qk_norms(TensorNames& tensor_names) {
  tensor_names.layer.attention.query_norm = "self_attn.q_norm";
  tensor_names.layer.attention.key_norm = "self_attn.k_norm";
}

void require_default_value(const Json& config, std::string_view key,
                           std::string_view default_json) {
  const auto value = config.find(key);
  if (value && value->format_excerpt() != default_json) {
    value->reject(fmt::format("is {}, which forevec does not support in this family of models",
                              value->format_excerpt()));
  }
}

}  // namespace forevec
