#include "model/config.h"

#include <algorithm>
#include <cmath>

#include "target.h"

namespace forevec::test {

std::vector<std::string> make_seeds() {
  return {
      R"({"model_type": "llama", "architectures": ["LlamaModel"], "hidden_size": 24,
          "num_attention_heads": 4, "num_key_value_heads": 2, "rms_norm_eps": 0.001,
          "rope_theta": 500, "rope_scaling": {"rope_type": "llama3", "factor": 8,
          "low_freq_factor": 1, "high_freq_factor": 4, "original_max_position_embeddings": 64}})",
      R"({"model_type": "qwen3", "head_dim": 8, "num_hidden_layers": 2, "use_sliding_window": true,
          "sliding_window": 5, "max_window_layers": 1, "is_causal": false,
          "rope_parameters": {"rope_type": "yarn", "rope_theta": 100, "factor": 4, "beta_fast": 16,
          "beta_slow": 2, "mscale": 1, "mscale_all_dim": 2, "truncate": false}})",
      R"({"model_type": "phi3", "auto_map": {"AutoModel": "modeling_phi3.Phi3Model"},
          "hidden_size": 16, "num_attention_heads": 2, "partial_rotary_factor": 0.5,
          "max_position_embeddings": 64, "original_max_position_embeddings": 16,
          "rope_scaling": {"type": "su", "short_factor": [1, 2], "long_factor": [3, 4]}})",
      R"({"model_type": "gemma3", "text_config": {"num_hidden_layers": 2, "sliding_window": 8,
          "layer_types": ["sliding_attention", "full_attention"], "query_pre_attn_scalar": 3,
          "use_bidirectional_attention": true, "sliding_window_pattern": 2,
          "rope_parameters": {"full_attention": {"rope_type": "linear", "factor": 8}}}})",
      R"({"model_type": "gemma2", "attn_logit_softcapping": 5, "hidden_activation": "gelu_new"})",
      R"({"model_type": "smollm3", "num_hidden_layers": 2, "no_rope_layers": [1, 0],
          "no_rope_layer_interval": 2, "attention_bias": true, "mlp_bias": true})",
      R"({"model_type": "mistral", "sliding_window": 7, "vocab_size": 9, "intermediate_size": 3})",
      R"({"model_type": "gpt2", "n_embd": 12, "n_head": 3, "n_layer": 2, "n_positions": 8})",
  };
}

// Checks the invariants that the decoder relies on.
void fuzz_input(std::string_view input) {
  const ModelConfig config = read_architecture(Json::parse(input, "config.json")).model_config;
  require(std::min({config.vocab_size, config.max_position_embeddings, config.hidden_size,
                    config.mlp_size, config.layer_count(), config.get_width(Site::value),
                    config.get_width(Site::attention)}) > 0,
          "positive sizes");
  require(config.head_count % config.kv_head_count == 0,
          "a KV head count that divides the head count");
  require(std::isnormal(config.attention_scale) && config.norm_epsilon > 0,
          "a valid attention scale and epsilon");
  for (const LayerConfig& layer : config.layers) {
    require(layer.window.value_or(1) > 0, "positive windows");
    require(layer.rope_index.value_or(-1) < std::ssize(config.ropes), "valid RoPE indices");
  }
  for (const Rope& rope : config.ropes) {
    const auto is_finite = [](float number) { return std::isfinite(number); };
    require(2 * std::ssize(rope.frequencies) <= config.head_size,
            "a rotary dimension within the head size");
    require(is_finite(rope.scale) && std::ranges::all_of(rope.frequencies, is_finite),
            "finite angles");
  }
}

}  // namespace forevec::test
