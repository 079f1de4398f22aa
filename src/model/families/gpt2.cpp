#include <cmath>

#include "model/families/family.h"

namespace forevec {

Architecture read_gpt2(const Json& config) {
  require_default_value(config, "scale_attn_by_inverse_layer_idx", "false");

  ModelConfig model_config;
  model_config.vocab_size = read_size(config, "vocab_size", 50257);
  model_config.max_position_embeddings = read_size(config, "n_positions", 1024);
  model_config.hidden_size = read_size(config, "n_embd", 768);
  model_config.mlp_size = read_size(config, "n_inner", 4 * model_config.hidden_size);
  model_config.head_count = model_config.kv_head_count = read_size(config, "n_head", 12);
  if (model_config.hidden_size % model_config.head_count != 0)
    config.reject("has an n_head that does not divide n_embd");
  model_config.head_size = model_config.hidden_size / model_config.head_count;
  model_config.layers.resize(read_size(config, "n_layer", 12, max_layer_count));
  model_config.norm_kind = NormKind::layer;
  model_config.norm_epsilon = read_positive_float(config, "layer_norm_epsilon", 1e-5F);
  model_config.activation = read_activation(config, "activation_function", Activation::gelu_tanh);
  if (config.get("scale_attn_weights", true)) {
    model_config.attention_scale = static_cast<float>(1 / std::sqrt(model_config.head_size));
  }

  return {model_config,
          {.token_embedding = "wte",
           .position_embedding = "wpe",
           .layers = "h",
           .final_norm = "ln_f",
           .layer = {.attention = {.norm = "ln_1",
                                   .query = {"attn.c_attn", true},
                                   .key = {"attn.c_attn", true},
                                   .value = {"attn.c_attn", true},
                                   .output = {"attn.c_proj", true}},
                     .feed_forward = {.norm = "ln_2",
                                      .up = {"mlp.c_fc", true},
                                      .down = {"mlp.c_proj", true}}},
           .has_norm_bias = true,
           .is_transposed = true}};
}

}  // namespace forevec
