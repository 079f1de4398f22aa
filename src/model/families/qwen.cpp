#include "model/families/family.h"
#include "model/rope.h"

namespace forevec {

namespace {

Architecture read_qwen(const Json& config, std::optional<int> head_size) {
  auto [model_config, tensor_names] = read_llama_like(config, {.vocab_size = 151936,
                                                               .max_position_embeddings = 32768,
                                                               .hidden_size = 4096,
                                                               .mlp_size = 22016,
                                                               .layer_count = 32,
                                                               .head_count = 32,
                                                               .kv_head_count = 32,
                                                               .head_size = head_size});
  model_config.ropes = {read_rope(config, model_config)};
  const bool use_sliding_window = config.get("use_sliding_window", false);
  set_sliding_windows(config, model_config,
                      use_sliding_window ? read_sliding_window(config, 4096) : std::nullopt,
                      [&](int layer) { return layer >= config.get("max_window_layers", 28); });
  return {model_config, tensor_names};
}

}  // namespace

// Qwen2 and 2.5.
Architecture read_qwen2(const Json& config) {
  auto [model_config, tensor_names] = read_qwen(config, std::nullopt);
  tensor_names.layer.attention.query.has_bias = tensor_names.layer.attention.key.has_bias =
      tensor_names.layer.attention.value.has_bias = true;
  return {model_config, tensor_names};
}

Architecture read_qwen3(const Json& config) {
  auto [model_config, tensor_names] = read_qwen(config, 128);
  set_attention_bias(config, tensor_names);
  add_qk_norms(tensor_names);
  return {model_config, tensor_names};
}

}  // namespace forevec
