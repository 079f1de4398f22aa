#pragma once

#include <optional>
#include <string_view>

#include "base/json.h"
#include "model/model_config.h"

namespace forevec {

// The family-specific keys and defaults of the RoPE settings in config.json.
struct RopeOptions {
  float theta = 1e4F;
  std::string_view theta_key = "rope_theta";
  std::string_view layer_type;    // Set if "rope_parameters" has one entry per layer type.
  bool uses_rope_scaling = true;  // Whether "rope_scaling" applies.
  std::optional<int> original_context_length;  // The default of "original_max_position_embeddings".
  bool allows_partial_rotary = false;          // Whether "partial_rotary_factor" may be below 1.
  bool has_longrope_aliases = false;           // Early configs name LongRoPE "su" or "yarn".
};

// Reads "rope_parameters" (Transformers 5), or "rope_theta" and "rope_scaling" (Transformers 4).
Rope read_rope(const Json& config, const ModelConfig& model_config,
               const RopeOptions& options = {});

}  // namespace forevec
