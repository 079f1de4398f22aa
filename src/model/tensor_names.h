#pragma once

#include <optional>
#include <string>

#include "model/classification_head.h"
#include "model/layer.h"

namespace forevec {

struct LinearModule {
  std::string name;
  bool has_bias = false;
};

using LayerModules = LayerParameters<std::string, LinearModule>;

// The module names of a family's weights, without a prefix such as `model.`. The defaults are
// Llama's.
struct TensorNames {
  std::string token_embedding = "embed_tokens";
  std::optional<std::string> position_embedding;
  int position_offset = 0;  // The row of position 0.
  std::optional<std::string> token_types;
  int token_type_count = 0;
  std::optional<std::string> embedding_norm;
  std::optional<std::string> relative_attention_bias;
  std::string layers = "layers";
  std::string final_norm = "norm";

  // Query, key and value may name one fused module, which stacks them in that order. The same holds
  // for gate and up.
  LayerModules layer{.attention = {.norm = "input_layernorm",
                                   .query = {"self_attn.q_proj"},
                                   .key = {"self_attn.k_proj"},
                                   .value = {"self_attn.v_proj"},
                                   .output = {"self_attn.o_proj"}},
                     .feed_forward = {.norm = "post_attention_layernorm",
                                      .gate = LinearModule{"mlp.gate_proj"},
                                      .up = {"mlp.up_proj"},
                                      .down = {"mlp.down_proj"}}};
  ClassificationHeadOf<std::string, LinearModule> head{.classifier = {"score"}};

  bool has_first_attention_norm = true;
  bool has_norm_bias = false;
  bool has_tied_embeddings = true;  // Without `lm_head`, the token embedding is the LM head.
  bool is_transposed = false;       // Matrices are stored as inputs x outputs.
  float norm_weight_offset = 0;     // Added to every norm's stored weight.
  float embedding_scale = 1;

  [[nodiscard]] LayerModules get_layer_modules(int index) const {
    LayerModules modules = layer;
    if (index == 0 && !has_first_attention_norm) modules.attention.norm.reset();
    return modules;
  }
};

}  // namespace forevec
