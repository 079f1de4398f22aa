#include "model/families/family.h"
#include "model/rope.h"

namespace forevec {

// Llama 2 and 3, and SmolLM 1 and 2.
Architecture read_llama(const Json& config) {
  auto [model_config, tensor_names] = read_llama_like(config, {.vocab_size = 32000,
                                                               .max_position_embeddings = 2048,
                                                               .hidden_size = 4096,
                                                               .mlp_size = 11008,
                                                               .layer_count = 32,
                                                               .head_count = 32});
  model_config.ropes = {read_rope(config, model_config)};
  set_attention_bias(config, tensor_names);
  set_mlp_bias(config, tensor_names);
  return {model_config, tensor_names};
}

}  // namespace forevec
