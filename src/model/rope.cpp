#include "model/rope.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numbers>
#include <string>
#include <vector>

#include "model/families/family.h"

namespace forevec {
namespace {

constexpr double two_pi = 2 * std::numbers::pi;

struct RopeScaling {
  Json settings;
  double theta;
  int max_position_embeddings;
  int original_context_length;

  [[nodiscard]] double get_factor() const {
    return read_positive_float(
        settings, "factor",
        static_cast<float>(max_position_embeddings) / static_cast<float>(original_context_length));
  }
};

// `weight` 0 leaves `frequency` unchanged, and 1 divides it by `factor`.
void interpolate_frequency(float& frequency, double factor, double weight) {
  frequency *= static_cast<float>(std::lerp(1, 1 / factor, std::clamp(weight, 0.0, 1.0)));
}

void scale_llama3(const RopeScaling& scaling, Rope& rope) {
  const double factor = read_positive_float(scaling.settings.at("factor"));
  const double low = read_positive_float(scaling.settings.at("low_freq_factor"));
  const double high = read_positive_float(scaling.settings.at("high_freq_factor"));
  if (high <= low) scaling.settings.reject("needs a high_freq_factor above its low_freq_factor");
  for (float& frequency : rope.frequencies) {
    const double rotation_count = scaling.original_context_length / two_pi * frequency;
    interpolate_frequency(frequency, factor, (high - rotation_count) / (high - low));
  }
}

void scale_yarn(const RopeScaling& scaling, Rope& rope) {
  const Json& settings = scaling.settings;
  const double factor = scaling.get_factor();
  const auto frequency_count = static_cast<double>(rope.frequencies.size());
  // Returns the index of the frequency that completes `rotation_count` rotations in the original
  // context length.
  const auto get_frequency_index = [&](double rotation_count) {
    return frequency_count * std::log(scaling.original_context_length / (rotation_count * two_pi)) /
           std::log(scaling.theta);
  };
  double low = get_frequency_index(read_positive_float(settings, "beta_fast", 32));
  double high = get_frequency_index(read_positive_float(settings, "beta_slow", 1));
  if (settings.get("truncate", true)) {
    low = std::floor(low);
    high = std::ceil(high);
  }
  low = std::max(low, 0.0);
  high = std::min(high, (2 * frequency_count) - 1);
  const double ramp_width = high == low ? 0.001 : high - low;
  for (int index = 0; index < frequency_count; ++index) {
    interpolate_frequency(rope.frequencies[index], factor, (index - low) / ramp_width);
  }

  const auto compute_mscale = [&](double weight) {
    return 1 + (0.1 * weight * std::log(std::max(factor, 1.0)));
  };
  const double mscale = settings.get("mscale", 0.0F);
  const double mscale_all_dim = settings.get("mscale_all_dim", 0.0F);
  const double scale = mscale != 0 && mscale_all_dim != 0
                           ? compute_mscale(mscale) / compute_mscale(mscale_all_dim)
                           : compute_mscale(1);
  rope.scale = read_positive_float(settings, "attention_factor", static_cast<float>(scale));
}

std::vector<float> divide_frequencies(std::vector<float> frequencies, const Json& list) {
  const auto factors = list.items();
  if (factors.size() != frequencies.size()) {
    list.reject(fmt::format("has {} items for {} frequencies", factors.size(), frequencies.size()));
  }
  for (std::size_t index = 0; index < factors.size(); ++index)
    frequencies[index] /= read_positive_float(factors[index]);
  return frequencies;
}

void scale_longrope(const RopeScaling& scaling, Rope& rope) {
  rope.long_frequencies = divide_frequencies(rope.frequencies, scaling.settings.at("long_factor"));
  rope.frequencies = divide_frequencies(rope.frequencies, scaling.settings.at("short_factor"));
  rope.long_context_threshold = scaling.original_context_length;
  const double log_ratio =
      std::log(std::max(scaling.get_factor(), 1.0)) / std::log(rope.long_context_threshold);
  rope.scale = read_positive_float(scaling.settings, "attention_factor",
                                   static_cast<float>(std::sqrt(1 + log_ratio)));
}

void apply_scaling(const RopeScaling& scaling, const RopeOptions& options, Rope& rope) {
  const Json& settings = scaling.settings;
  settings.require_known_keys({"rope_type", "type", "rope_theta", "partial_rotary_factor", "factor",
                               "original_max_position_embeddings", "low_freq_factor",
                               "high_freq_factor", "attention_factor", "beta_fast", "beta_slow",
                               "mscale", "mscale_all_dim", "truncate", "short_factor",
                               "long_factor"});
  const auto name = settings.find(settings.contains("rope_type") ? "rope_type" : "type");
  const std::string type = name ? name->as<std::string>() : "default";

  // Dynamic scaling starts beyond max_position_embeddings, which no sequence exceeds.
  if (type == "default" || type == "dynamic") return;
  if (type == "longrope" || (options.has_longrope_aliases && (type == "su" || type == "yarn"))) {
    scale_longrope(scaling, rope);
  } else if (type == "yarn") {
    scale_yarn(scaling, rope);
  } else if (type == "llama3") {
    scale_llama3(scaling, rope);
  } else if (type == "linear") {
    for (float& frequency : rope.frequencies)
      frequency /= read_positive_float(settings.at("factor"));
  } else {
    settings.reject(
        fmt::format("has the type {}, but forevec supports only default, linear, dynamic, llama3, "
                    "yarn and longrope",
                    name.value_or(settings).format_excerpt()));
  }
}

std::optional<Json> find_settings(const Json& config, const RopeOptions& options) {
  if (options.uses_rope_scaling && config.find("rope_scaling")) return config.find("rope_scaling");
  auto parameters = config.find("rope_parameters");
  if (!parameters || options.layer_type.empty()) return parameters;
  parameters->require_known_keys({"full_attention", "sliding_attention"});
  return parameters->find(options.layer_type);
}

}  // namespace

Rope read_rope(const Json& config, const ModelConfig& model_config, const RopeOptions& options) {
  const auto settings = find_settings(config, options);
  const auto read_setting = [&](std::string_view key, std::string_view top_level_key,
                                float default_value) {
    const float top_level_value = read_positive_float(config, top_level_key, default_value);
    return settings ? read_positive_float(*settings, key, top_level_value) : top_level_value;
  };
  const double theta = read_setting("rope_theta", options.theta_key, options.theta);
  const double rotary_fraction = read_setting("partial_rotary_factor", "partial_rotary_factor", 1);
  if (rotary_fraction > 1 || (rotary_fraction < 1 && !options.allows_partial_rotary)) {
    config.reject("has a partial_rotary_factor that this family of models does not support");
  }
  // `rotary_fraction` was rounded to a float, so the product may be just below an integer.
  const int rotary_dimension = static_cast<int>((model_config.head_size * rotary_fraction) + 1e-4);
  if (rotary_dimension == 0 || rotary_dimension % 2 != 0) {
    config.reject(
        fmt::format("rotates {} channels per head, but RoPE rotates pairs", rotary_dimension));
  }

  Rope rope;
  for (int channel = 0; channel < rotary_dimension; channel += 2) {
    rope.frequencies.push_back(
        static_cast<float>(std::pow(theta, -1.0 * channel / rotary_dimension)));
  }
  if (!settings) return rope;

  // Unlike for the other keys, the top-level value overrides the value in `settings`.
  constexpr std::string_view key = "original_max_position_embeddings";
  const int original_context_length =
      read_size(config, key,
                options.original_context_length.value_or(
                    read_size(*settings, key, model_config.max_position_embeddings)));
  apply_scaling({*settings, theta, model_config.max_position_embeddings, original_context_length},
                options, rope);

  const auto is_finite = [](float number) { return std::isfinite(number); };
  if (!is_finite(rope.scale) || !std::ranges::all_of(rope.frequencies, is_finite) ||
      !std::ranges::all_of(rope.long_frequencies, is_finite)) {
    settings->reject("gives frequencies that are not finite");
  }
  return rope;
}

}  // namespace forevec
