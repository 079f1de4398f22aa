#pragma once

#include <functional>
#include <span>
#include <vector>

#include "base/matrix.h"
#include "recipe/recipe.h"
#include "tune/proxy_metric.h"

namespace forevec {

// Trains an MLP that predicts per-input layer weights, in the router format of a readout. `layers`
// holds the rows of `proxy_metric`; `logits` are the initial weights. A quarter of the data is
// reserved for early stopping. Calls `report_progress` at each step.
std::vector<Dense> fit_router(const ProxyMetric& proxy_metric, std::span<const Matrix> layers,
                              const std::vector<float>& logits,
                              const std::function<void()>& report_progress);

}  // namespace forevec
