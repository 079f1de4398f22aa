#pragma once

#include <cstddef>
#include <functional>
#include <optional>
#include <span>
#include <utility>
#include <vector>

namespace forevec {

double compute_mean(std::span<const double> values);

// Returns 0 if any value is not positive.
double compute_harmonic_mean(std::span<const double> values);

template <class Value>
std::vector<Value> gather_values(const std::vector<Value>& values, std::span<const int> indices) {
  std::vector<Value> result;
  result.reserve(indices.size());
  for (const int index : indices) result.push_back(values[index]);
  return result;
}

// A score and its value on each bootstrap resample of the samples (pairs, queries or texts).
struct Estimate {
  double value = 0;
  std::size_t sample_count = 0;
  std::vector<double> bootstrap_values;

  // Returns the 95% percentile interval, or nullopt for a single sample.
  [[nodiscard]] std::optional<std::pair<double, double>> get_confidence_interval() const;
};

// Computes a score from sample indices, or nullopt if it is undefined for them.
using Statistic = std::function<std::optional<double>(std::span<const int>)>;

// Returns nullopt if `statistic` is undefined on the full data. The resamples depend only on
// `sample_count`, so estimates can be paired.
std::optional<Estimate> run_bootstrap(std::size_t sample_count, const Statistic& statistic);

Estimate bootstrap_mean(const std::vector<double>& values);

// Each of `parts` must be defined on every resample.
Estimate compute_harmonic_mean(std::span<const Estimate> parts);

}  // namespace forevec
