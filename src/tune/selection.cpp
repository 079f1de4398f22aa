#include "tune/selection.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

namespace forevec {
namespace {

// A smaller improvement does not justify a deeper or additional layer.
constexpr double min_improvement = 0.001;

// Calls `callback` for every distribution of `unit_count` over `allocation[part...]`.
void for_each_allocation(std::vector<int>& allocation, std::size_t part, int unit_count,
                         const auto& callback) {
  if (part + 1 == allocation.size()) {
    allocation[part] = unit_count;
    return callback();
  }
  for (allocation[part] = unit_count; allocation[part] >= 0; --allocation[part]) {
    for_each_allocation(allocation, part + 1, unit_count - allocation[part], callback);
  }
}

}  // namespace

LayerSelection select_layers(const ActivationStore& store, const ProxyMetric& proxy_metric,
                             Readout readout, const std::function<void()>& report_progress) {
  std::vector<int> layers = std::exchange(readout.layers, {});
  LayerSelection selection{std::move(readout), -std::numeric_limits<double>::infinity()};
  std::vector<float> sum;
  const auto add_layer = [&](int layer) {
    Matrix vectors = store.read(selection.readout.site, layer, proxy_metric.row_count());
    for (std::size_t index = 0; index < sum.size(); ++index) vectors.values[index] += sum[index];
    return vectors;
  };

  while (!layers.empty()) {
    std::vector<double> scores;
    for (const int layer : layers) {
      report_progress();
      scores.push_back(proxy_metric.compute_score(add_layer(layer)));
    }
    const double best_score = std::ranges::max(scores);
    if (best_score <= selection.score + min_improvement) break;
    const auto best_iterator = std::ranges::find_if(
        scores, [&](double score) { return score >= best_score - min_improvement; });
    const auto layer = layers.begin() + (best_iterator - scores.begin());
    sum = add_layer(*layer).values;
    selection.score = *best_iterator;
    selection.readout.layers.push_back(*layer);
    layers.erase(layer);
  }
  std::ranges::sort(selection.readout.layers);
  return selection;
}

// The cosine of concatenated vectors is the mean of the parts' cosines, weighted by the squared
// weights, so an exhaustive grid search is cheap.
std::vector<float> fit_fusion_weights(const ProxyMetric& proxy_metric,
                                      std::span<const std::vector<double>> cosines) {
  constexpr int unit_count = 10;
  std::vector<int> allocation(cosines.size());
  std::vector<float> weights(cosines.size());
  double best_score = -std::numeric_limits<double>::infinity();
  for_each_allocation(allocation, 0, unit_count, [&] {
    std::vector<double> weighted_cosines(proxy_metric.pairs().size());
    for (std::size_t part = 0; part < cosines.size(); ++part) {
      for (std::size_t index = 0; index < weighted_cosines.size(); ++index)
        weighted_cosines[index] += allocation[part] * cosines[part][index];
    }
    const double score = proxy_metric.compute_score(weighted_cosines);
    if (score <= best_score) return;
    best_score = score;
    std::ranges::transform(allocation, weights.begin(), [](int allocated_units) {
      return std::sqrt(static_cast<float>(allocated_units) / unit_count);
    });
  });
  return weights;
}

}  // namespace forevec
