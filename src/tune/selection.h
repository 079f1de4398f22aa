#pragma once

#include <functional>
#include <span>
#include <vector>

#include "recipe/recipe.h"
#include "tune/activation_store.h"
#include "tune/proxy_metric.h"

// Layer and fusion weight selection using only the proxy metric.
namespace forevec {

struct LayerSelection {
  Readout readout;
  double score = 0;
};

// Greedy forward selection: adds layers of `readout` while the score improves, preferring the
// shallower layer on a near tie. Calls `report_progress` for each set tried.
LayerSelection select_layers(const ActivationStore& store, const ProxyMetric& proxy_metric,
                             Readout readout, const std::function<void()>& report_progress);

// Returns one weight per readout, given its `cosines` for the metric's pairs. The squared weights
// sum to 1.
std::vector<float> fit_fusion_weights(const ProxyMetric& proxy_metric,
                                      std::span<const std::vector<double>> cosines);

}  // namespace forevec
