#include "model/families/family.h"
#include "model/rope.h"

namespace forevec {

// Phi-3, 3.5 and 4: Mistral with fused projections.
Architecture read_phi3(const Json& config) {
  auto [model_config, tensor_names] = read_llama_like(config, {.vocab_size = 32064,
                                                               .max_position_embeddings = 4096,
                                                               .hidden_size = 3072,
                                                               .mlp_size = 8192,
                                                               .layer_count = 32,
                                                               .head_count = 32,
                                                               .norm_epsilon = 1e-5F});
  model_config.ropes = {read_rope(config, model_config,
                                  {.original_context_length = 4096,
                                   .allows_partial_rotary = true,
                                   .has_longrope_aliases = true})};
  for (LayerConfig& layer : model_config.layers)
    layer.window = read_sliding_window(config, std::nullopt);
  tensor_names.layer.attention.query = tensor_names.layer.attention.key =
      tensor_names.layer.attention.value = {"self_attn.qkv_proj"};
  tensor_names.layer.feed_forward.gate = tensor_names.layer.feed_forward.up = {"mlp.gate_up_proj"};
  return {model_config, tensor_names};
}

}  // namespace forevec
