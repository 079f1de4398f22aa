#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "forevec/types.h"

namespace forevec {

enum class NormKind : std::uint8_t { rms, layer };
enum class Activation : std::uint8_t { silu, gelu_tanh, gelu };

// Whether a block normalizes its input, or the sum of its input and its result.
enum class NormPosition : std::uint8_t { pre, post };

// Rotary position embedding. With n frequencies, channels i and i + n of a head are rotated by the
// angle position * frequencies[i]; channels from 2n on are unchanged.
struct Rope {
  std::vector<float> frequencies;
  float scale = 1;  // Multiplies the cosines and sines.

  // LongRoPE: if set, these replace `frequencies` at every position of a sequence longer than
  // `long_context_threshold`.
  std::vector<float> long_frequencies;
  int long_context_threshold = 0;
};

struct LayerConfig {
  std::optional<int> rope_index;  // An index into ModelConfig::ropes.
  std::optional<int> window;      // Sliding window: attention covers distances less than this.
  NormPosition norm_position = NormPosition::pre;
};

// A model's architecture and hyperparameters. The decoder never branches on `family`.
struct ModelConfig {
  std::string family;
  int vocab_size = 0;
  int max_position_embeddings = 0;
  int hidden_size = 0;
  int mlp_size = 0;
  int head_count = 0;
  int kv_head_count = 0;
  int head_size = 0;
  std::vector<LayerConfig> layers;
  std::vector<Rope> ropes;

  NormKind norm_kind = NormKind::rms;
  float norm_epsilon = 0;
  Activation activation = Activation::silu;
  float attention_scale = 1;               // Multiplies the products of queries and keys.
  std::optional<float> attention_softcap;  // Scaled scores become cap * tanh(score / cap).
  std::optional<float> logit_softcap;      // The same soft cap for the LM head's logits.
  bool is_bidirectional = false;
  bool is_encoder = false;  // BERT-like: it neither predicts tokens nor follows instructions.
  bool has_final_norm = true;
  int label_count = 0;  // Of a sequence-classification head; 0 without one.

  // Empty, or 2 * n + 1 values per head, with n = `max_position_embeddings` - 1. The value at query
  // position - key position + n is added to the scaled score. `load_model` sets it.
  std::vector<float> relative_attention_bias;

  [[nodiscard]] bool is_reranker() const { return label_count == 1; }

  [[nodiscard]] int layer_count() const { return static_cast<int>(layers.size()); }

  [[nodiscard]] int get_width(Site site) const {
    if (site == Site::value) return kv_head_count * head_size;
    return site == Site::attention ? head_count * head_size : hidden_size;
  }

  // Whether a row depends only on the tokens up to its position, so that sequences may share a
  // prefix.
  [[nodiscard]] bool supports_prefix_sharing() const {
    for (const Rope& rope : ropes) {
      if (!rope.long_frequencies.empty()) return false;
    }
    return !is_bidirectional;
  }
};

}  // namespace forevec
