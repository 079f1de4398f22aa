#include "backends/cpu/packed_weight_cache.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <optional>
#include <string>
#include <utility>

#include "backends/cpu/calibration.h"
#include "backends/cpu/fidelity.h"
#include "backends/cpu/packing.h"
#include "backends/cpu/workers.h"
#include "base/digest.h"
#include "base/fail.h"
#include "base/system.h"

namespace forevec::cpu {
namespace {

// An upper bound: it assumes a gated MLP, and includes the per-group scale multipliers of int8
// without VNNI.
double estimate_layer_bytes(const ModelConfig& config, Precision precision) {
  const double total_width = (2.0 * config.get_width(Site::attention)) +
                             (2.0 * config.get_width(Site::value)) + (3.0 * config.mlp_size);
  const double bytes_per_weight = precision == Precision::int8
                                      ? 1.125
                                      : static_cast<double>(get_weight_element_size(precision));
  return total_width * config.hidden_size * bytes_per_weight;
}

double get_total_size(const ModelConfig& config, std::span<const Precision> precisions) {
  double byte_count = 0;
  for (const Precision precision : precisions)
    byte_count += estimate_layer_bytes(config, precision);
  return byte_count;
}

}  // namespace

PackedWeightCache::PackedWeightCache(const ModelConfig& config, const Weights& weights,
                                     const Settings& settings)
    : config_(config),
      weights_(weights),
      settings_(settings),
      precisions_(config.layers.size(), settings.precision) {
  layers_.reserve(config.layers.size());
}

std::span<const PreparedLayer> PackedWeightCache::get_layers(int depth) {
  if (std::cmp_less_equal(depth, layers_.size())) return layers_;
  check_memory(depth);
  std::vector<SharedBytes> layers = packed_layers_;
  layers.resize(depth);
  if (settings_.allows_f32_fallback && layers_.empty()) {
    choose_precisions(layers);
    check_memory(depth);
  }
  load_layers(layers);
  for (std::size_t layer_index = layers_.size(); layer_index < layers.size(); ++layer_index) {
    const bool is_fallback = precisions_[layer_index] != settings_.precision;
    layers_.push_back(
        (is_fallback ? unpack_f32_fallback : unpack_layer)(layers[layer_index].bytes));
  }
  packed_layers_ = std::move(layers);
  return layers_;
}

void PackedWeightCache::check_memory(int depth) const {
  // Preparing a layer holds one f32 copy of it, and calibration a second.
  const auto get_gigabytes = [&](std::span<const Precision> precisions) {
    return (get_total_size(config_, precisions) +
            (2 * estimate_layer_bytes(config_, Precision::f32))) /
           1e9;
  };
  const double required_gb = get_gigabytes(std::span(precisions_).first(depth));
  const double available_gb = static_cast<double>(get_memory_limit()) / 1e9;
  if (required_gb <= available_gb) return;
  const double int8_required_gb = get_gigabytes(std::vector(depth, Precision::int8));
  fail("{} layers of this model need {:.1f} GB of memory, but the limit is {:.1f} GB; {}", depth,
       required_gb, available_gb,
       int8_required_gb > available_gb ? "use a smaller model, or earlier --layers"
       : settings_.allows_f32_fallback
           ? "int8 is not accurate for it, so some layers need f32: use a smaller model"
           : fmt::format("with --precision int8 they need {:.1f} GB", int8_required_gb));
}

std::string PackedWeightCache::get_cache_key(Precision precision) const {
  return fmt::format("{}; weights {}; calibration {}",
                     LayerPacker(precision, 1).describe_format(config_), weights_.compute_digest(),
                     compute_digest(std::as_bytes(std::span(settings_.calibration_tokens))));
}

// Precisions are chosen for all layers at once, so that a vector does not depend on which recipe
// ran first.
void PackedWeightCache::choose_precisions(std::vector<SharedBytes>& layers) {
  const Cache cache;
  const std::string key =
      fmt::format("precisions {} by {}", fidelity_version, get_cache_key(Precision::int8));
  if (const auto entry = cache.find(key); entry && entry->bytes.size() == precisions_.size()) {
    std::ranges::copy(entry->bytes, std::as_writable_bytes(std::span(precisions_)).begin());
    return;
  }
  precisions_ = choose_layer_precisions(config_, weights_, settings_,
                                        [&](int layer_index, const SharedBytes& packed_layer) {
                                          if (layer_index < std::ssize(layers))
                                            layers[layer_index] = packed_layer;
                                        });
  cache.store(key, std::as_bytes(std::span(precisions_)));
  for (std::size_t layer_index = 0; layer_index < layers.size(); ++layer_index) {
    if (precisions_[layer_index] != Precision::int8) layers[layer_index] = {};
  }
}

void PackedWeightCache::load_layers(std::vector<SharedBytes>& layers) const {
  const int loaded_count = static_cast<int>(layers_.size());
  const int depth = static_cast<int>(layers.size());
  std::map<Precision, std::string> keys;
  for (const Precision precision : precisions_) {
    if (!keys.contains(precision)) keys[precision] = get_cache_key(precision);
  }
  const auto get_layer_key = [&](int layer_index) {
    return fmt::format("layer {} by {}", layer_index, keys.at(precisions_[layer_index]));
  };
  const Cache cache;
  // A model larger than the cache would evict its own first layers on every run, so it is not
  // cached.
  const bool fits_in_cache = get_total_size(config_, std::span(precisions_).first(depth)) <
                             static_cast<double>(cache.size_limit());
  const auto store_layer = [&](int layer_index) {
    if (fits_in_cache) cache.store(get_layer_key(layer_index), layers[layer_index].bytes);
  };

  for (int layer_index = loaded_count; layer_index < depth; ++layer_index) {
    if (layers[layer_index].owner) store_layer(layer_index);
  }
  parallel_for(settings_.thread_count, depth, [&](int layer_index, int) {
    if (layers[layer_index].owner) return;
    layers[layer_index] = cache.find(get_layer_key(layer_index)).value_or(SharedBytes());
  });

  // Calibration must run through all layers up to the last int8 one that is missing.
  int end_index = 0;
  int calibration_end = 0;
  for (int layer_index = 0; layer_index < depth; ++layer_index) {
    if (layers[layer_index].owner) continue;
    end_index = layer_index + 1;
    if (precisions_[layer_index] == Precision::int8) calibration_end = end_index;
  }
  if (end_index == 0) return;

  std::optional<Calibration> calibration;
  if (calibration_end > 0) {
    calibration.emplace(config_, weights_, settings_.calibration_tokens, settings_.thread_count);
  }
  std::map<Precision, LayerPacker> packers;
  for (int layer_index = 0; layer_index < end_index; ++layer_index) {
    if (settings_.progress) settings_.progress("Preparing layers", layer_index, end_index);
    if (layer_index >= calibration_end && layers[layer_index].owner) continue;
    const LayerWeights weights = weights_.read_layer(layer_index);
    const ActivationTransforms transforms =
        layer_index < calibration_end ? calibration->calibrate_next_layer(weights).transforms
                                      : ActivationTransforms();
    if (layers[layer_index].owner) continue;
    const Precision precision = precisions_[layer_index];
    LayerPacker& packer =
        packers.try_emplace(precision, precision, settings_.thread_count).first->second;
    layers[layer_index] = packer.pack(weights, transforms);
    store_layer(layer_index);
  }
  if (settings_.progress) settings_.progress("Preparing layers", end_index, end_index);
}

}  // namespace forevec::cpu
