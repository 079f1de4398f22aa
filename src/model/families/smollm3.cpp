#include "model/families/family.h"
#include "model/rope.h"

namespace forevec {

// Llama with some layers that have no positional encoding.
Architecture read_smollm3(const Json& config) {
  auto [model_config, tensor_names] = read_llama_like(config, {.vocab_size = 128256,
                                                               .max_position_embeddings = 32768,
                                                               .hidden_size = 2048,
                                                               .mlp_size = 11008,
                                                               .layer_count = 36,
                                                               .head_count = 16,
                                                               .kv_head_count = 4,
                                                               .has_tied_embeddings = true});
  model_config.ropes = {read_rope(config, model_config, {.theta = 2e6F})};
  set_attention_bias(config, tensor_names);
  set_mlp_bias(config, tensor_names);

  // Despite the list's name, 1 marks a layer that has RoPE.
  const auto list = config.find("no_rope_layers");
  const auto rope_flags = list ? read_per_layer_list(*list, model_config) : std::vector<Json>();
  const int interval = read_size(config, "no_rope_layer_interval", 4);
  for (int layer = 0; layer < model_config.layer_count(); ++layer) {
    const bool has_rope = list ? rope_flags[layer].as<int>() != 0 : (layer + 1) % interval != 0;
    if (!has_rope) model_config.layers[layer].rope_index.reset();
  }

  const bool use_sliding_window = config.get("use_sliding_window", false);
  set_sliding_windows(
      config, model_config,
      use_sliding_window ? read_sliding_window(config, std::nullopt) : std::nullopt,
      [&layers = model_config.layers](int layer) { return !layers[layer].rope_index; });
  return {model_config, tensor_names};
}

}  // namespace forevec
