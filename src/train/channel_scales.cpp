#include "train/channel_scales.h"

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <set>

namespace forevec::training {
namespace {

constexpr std::size_t min_prompt_count = 32;

float compute_channel_deviation(const Matrix& vectors, int channel) {
  double mean = 0;
  for (int row = 0; row < vectors.row_count; ++row) mean += vectors.row(row)[channel];
  mean /= vectors.row_count;
  double squared_sum = 0;
  for (int row = 0; row < vectors.row_count; ++row) {
    squared_sum += std::pow(vectors.row(row)[channel] - mean, 2);
  }
  return static_cast<float>(std::sqrt(squared_sum));
}

}  // namespace

std::vector<float> compute_channel_scales(const Matrix& vectors) {
  std::vector<float> deviations;
  for (int channel = 0; channel < vectors.column_count; ++channel) {
    deviations.push_back(compute_channel_deviation(vectors, channel));
  }
  std::vector<float> sorted_deviations = deviations;
  std::ranges::sort(sorted_deviations);
  const float median = sorted_deviations[sorted_deviations.size() / 2];
  if (median == 0) return {};

  std::vector<float> scales;
  for (const float deviation : deviations)
    scales.push_back(deviation > median ? median / deviation : 1);
  return scales;
}

std::vector<float> compute_channel_scales(libtorch::Trainer& trainer,
                                          const std::vector<libtorch::Example>& examples) {
  std::set<std::vector<Token>> prompts;  // Distinct inputs can be equal after truncation.
  for (const libtorch::Example& example : examples)
    prompts.insert(example.input.sequences.at(0).tokens);
  if (prompts.size() < min_prompt_count) return {};
  return compute_channel_scales(trainer.compute_anchors(examples));
}

}  // namespace forevec::training
