#include "math/statistics.h"

#include <algorithm>
#include <numeric>

#include "math/random.h"

namespace forevec {

double compute_mean(std::span<const double> values) {
  return std::accumulate(values.begin(), values.end(), 0.0) / static_cast<double>(values.size());
}

double compute_harmonic_mean(std::span<const double> values) {
  double inverse_sum = 0;
  for (const double value : values) {
    if (value <= 0) return 0;
    inverse_sum += 1 / value;
  }
  return static_cast<double>(values.size()) / inverse_sum;
}

std::optional<std::pair<double, double>> Estimate::get_confidence_interval() const {
  if (bootstrap_values.empty()) return std::nullopt;
  std::vector<double> sorted_values = bootstrap_values;
  std::ranges::sort(sorted_values);
  const std::size_t tail_count = sorted_values.size() / 40;
  return std::pair(sorted_values[tail_count], sorted_values[sorted_values.size() - 1 - tail_count]);
}

std::optional<Estimate> run_bootstrap(std::size_t sample_count, const Statistic& statistic) {
  constexpr int resample_count = 1000;
  std::vector<int> indices(sample_count);
  std::ranges::iota(indices, 0);
  const std::optional<double> point_estimate = statistic(indices);
  if (!point_estimate) return std::nullopt;

  Estimate estimate{*point_estimate, sample_count};
  Random random;
  for (int resample = 0; resample < resample_count && sample_count > 1; ++resample) {
    for (int& index : indices) index = random.next_index(sample_count);
    if (const auto value = statistic(indices)) estimate.bootstrap_values.push_back(*value);
  }
  return estimate;
}

Estimate bootstrap_mean(const std::vector<double>& values) {
  return *run_bootstrap(values.size(), [&](std::span<const int> indices) {
    return compute_mean(gather_values(values, indices));
  });
}

Estimate compute_harmonic_mean(std::span<const Estimate> parts) {
  const auto combine_parts = [&](const auto& get_value) {
    std::vector<double> values;
    for (const Estimate& part : parts) values.push_back(get_value(part));
    return compute_harmonic_mean(values);
  };
  const Estimate& smallest_part = *std::ranges::min_element(parts, {}, &Estimate::sample_count);
  Estimate combined_estimate{combine_parts([](const Estimate& part) { return part.value; }),
                             smallest_part.sample_count};
  for (std::size_t resample = 0; resample < smallest_part.bootstrap_values.size(); ++resample) {
    combined_estimate.bootstrap_values.push_back(
        combine_parts([&](const Estimate& part) { return part.bootstrap_values[resample]; }));
  }
  return combined_estimate;
}

}  // namespace forevec
