#pragma once

#include <functional>
#include <vector>

#include "backends/cpu/cpu_engine.h"
#include "base/cache.h"

namespace forevec::cpu {

// Increment on any change to the result of `choose_layer_precisions`, which is cached.
constexpr int fidelity_version = 1;

// Runs the calibration text through all layers in f32 and in int8. Returns each layer's precision:
// all int8 if that meets the fidelity thresholds, otherwise f32 where they require it.
// `on_int8_layer` receives each packed layer once, so that it need not be calibrated again.
std::vector<Precision> choose_layer_precisions(
    const ModelConfig& config, const Weights& weights, const Settings& settings,
    const std::function<void(int layer_index, const SharedBytes& packed_layer)>& on_int8_layer);

}  // namespace forevec::cpu
