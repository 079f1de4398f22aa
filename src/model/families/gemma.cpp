#include <cmath>

#include "model/families/family.h"
#include "model/rope.h"

namespace forevec {

namespace {

// Null disables soft-capping.
std::optional<float> read_softcap(const Json& config, std::string_view key, float default_value) {
  if (!config.find(key) && config.contains(key)) return std::nullopt;
  return read_positive_float(config, key, default_value);
}

Architecture read_gemma(const Json& config, int vocab_size, int max_position_embeddings) {
  auto [model_config, tensor_names] =
      read_llama_like(config, {.vocab_size = vocab_size,
                               .max_position_embeddings = max_position_embeddings,
                               .hidden_size = 2304,
                               .mlp_size = 9216,
                               .layer_count = 26,
                               .head_count = 8,
                               .kv_head_count = 4,
                               .head_size = 256,
                               .activation_key = "hidden_activation",
                               .activation = Activation::gelu_tanh,
                               .has_tied_embeddings = true});
  model_config.attention_scale =
      1 / std::sqrt(read_positive_float(config, "query_pre_attn_scalar", 256));
  tensor_names.layer.attention.update_norm = "post_attention_layernorm";
  tensor_names.layer.feed_forward.norm = "pre_feedforward_layernorm";
  tensor_names.layer.feed_forward.update_norm = "post_feedforward_layernorm";
  tensor_names.norm_weight_offset = 1;
  tensor_names.embedding_scale = static_cast<float>(std::sqrt(model_config.hidden_size));
  set_attention_bias(config, tensor_names);
  return {model_config, tensor_names};
}

}  // namespace

Architecture read_gemma2(const Json& config) {
  auto [model_config, tensor_names] = read_gemma(config, 256000, 8192);
  model_config.ropes = {read_rope(config, model_config)};
  set_sliding_windows(config, model_config, read_sliding_window(config, 4096),
                      [](int layer) { return layer % 2 == 0; });
  model_config.attention_softcap = read_softcap(config, "attn_logit_softcapping", 50);
  model_config.logit_softcap = read_softcap(config, "final_logit_softcapping", 30);
  return {model_config, tensor_names};
}

// Gemma 3's text model, and EmbeddingGemma.
Architecture read_gemma3(const Json& config) {
  auto [model_config, tensor_names] = read_gemma(config, 262208, 131072);
  require_default_value(config, "attn_logit_softcapping", "null");  // Transformers would ignore it.
  if (const auto softcap = config.find("final_logit_softcapping"))
    model_config.logit_softcap = read_positive_float(*softcap);
  add_qk_norms(tensor_names);

  auto window = read_sliding_window(config, 4096);
  model_config.is_bidirectional = config.get("use_bidirectional_attention", false);
  // The window spans both directions.
  if (window && model_config.is_bidirectional) window = (*window / 2) + 1;
  const int window_pattern = read_size(config, "sliding_window_pattern", 6);
  set_sliding_windows(config, model_config, window,
                      [&](int layer) { return (layer + 1) % window_pattern != 0; });

  model_config.ropes = {
      read_rope(config, model_config, {.theta = 1e6F, .layer_type = "full_attention"}),
      read_rope(config, model_config,
                {.theta_key = "rope_local_base_freq",
                 .layer_type = "sliding_attention",
                 .uses_rope_scaling = false})};
  for (LayerConfig& layer : model_config.layers) layer.rope_index = layer.window ? 1 : 0;
  return {model_config, tensor_names};
}

Architecture read_multimodal_gemma3(const Json& config) {
  return read_gemma3(config.at("text_config"));
}

}  // namespace forevec
