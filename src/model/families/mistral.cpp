#include "model/families/family.h"
#include "model/rope.h"

namespace forevec {

// Llama with a sliding window: in every layer, or in those that Ministral lists.
Architecture read_mistral(const Json& config) {
  auto [model_config, tensor_names] = read_llama_like(config, {.vocab_size = 32000,
                                                               .max_position_embeddings = 131072,
                                                               .hidden_size = 4096,
                                                               .mlp_size = 14336,
                                                               .layer_count = 32,
                                                               .head_count = 32,
                                                               .kv_head_count = 8});
  model_config.ropes = {read_rope(config, model_config)};
  set_sliding_windows(config, model_config, read_sliding_window(config, 4096),
                      [](int) { return true; });
  return {model_config, tensor_names};
}

}  // namespace forevec
