#pragma once

#include <functional>
#include <optional>
#include <string_view>
#include <vector>

#include "model/config.h"

namespace forevec {

// Each converts a config.json to a ModelConfig and TensorNames. config.cpp lists them by model
// type.
Architecture read_bert(const Json& config);
Architecture read_distilbert(const Json& config);
Architecture read_gemma2(const Json& config);
Architecture read_gemma3(const Json& config);
Architecture read_multimodal_gemma3(const Json& config);
Architecture read_gpt2(const Json& config);
Architecture read_llama(const Json& config);
Architecture read_mistral(const Json& config);
Architecture read_modernbert(const Json& config);
Architecture read_mpnet(const Json& config);
Architecture read_phi3(const Json& config);
Architecture read_qwen2(const Json& config);
Architecture read_qwen3(const Json& config);
Architecture read_roberta(const Json& config);
Architecture read_smollm3(const Json& config);

// Transformers' default values for a family's missing config keys.
struct ConfigDefaults {
  int vocab_size = 0;
  int max_position_embeddings = 0;
  int hidden_size = 0;
  int mlp_size = 0;
  int layer_count = 0;
  int head_count = 0;
  std::optional<int> kv_head_count;  // Default: `head_count`.
  std::optional<int> head_size;      // Default: `hidden_size` / `head_count`.
  float norm_epsilon = 1e-6F;
  std::string_view activation_key = "hidden_act";
  Activation activation = Activation::silu;
  bool has_tied_embeddings = false;
};

// Reads the keys common to Llama-like families. Every layer gets RoPE index 0; the caller adds that
// entry to `ropes`.
Architecture read_llama_like(const Json& config, const ConfigDefaults& defaults);

constexpr int max_dimension = 1 << 24;
constexpr int max_layer_count = 1024;

// Reads an integer in [1, `max_value`].
int read_size(const Json& config, std::string_view key, int default_value,
              int max_value = max_dimension);
float read_positive_float(const Json& value);
float read_positive_float(const Json& config, std::string_view key, float default_value);
Activation read_activation(const Json& config, std::string_view key, Activation default_value);
// Returns `default_value` if "sliding_window" is missing, and nullopt if it is null.
std::optional<int> read_sliding_window(const Json& config, std::optional<int> default_value);
// Throws unless `list` has one item per layer.
std::vector<Json> read_per_layer_list(const Json& list, const ModelConfig& model_config);

// Sets `window` on the layers that "layer_types" marks as sliding or, without that key, on those
// for which `uses_sliding_window` is true.
void set_sliding_windows(const Json& config, ModelConfig& model_config, std::optional<int> window,
                         const std::function<bool(int layer)>& uses_sliding_window);
void set_attention_bias(const Json& config, TensorNames& tensor_names);
void set_mlp_bias(const Json& config, TensorNames& tensor_names);
void add_qk_norms(TensorNames& tensor_names);

// Throws unless `key` is missing, null, or has the JSON text `default_json`.
void require_default_value(const Json& config, std::string_view key, std::string_view default_json);

}  // namespace forevec
