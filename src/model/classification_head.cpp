#include "model/classification_head.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>

namespace forevec {
namespace {

std::vector<float> apply_linear(const LinearWeights& linear, std::span<const float> input) {
  std::vector<float> output = linear.bias;
  output.resize(linear.matrix.row_count);
  for (int row = 0; row < linear.matrix.row_count; ++row) {
    output[row] += dot(linear.matrix.row(row), input);
  }
  return output;
}

float apply_activation(HeadActivation activation, float value) {
  if (activation == HeadActivation::tanh) return std::tanh(value);
  if (activation == HeadActivation::relu) return std::max(value, 0.0F);
  return value * std::erfc(-value / std::numbers::sqrt2_v<float>) / 2;
}

}  // namespace

void apply_layer_norm(const NormWeights& norm, float epsilon, std::span<float> row) {
  const auto size = static_cast<float>(row.size());
  const float mean = std::reduce(row.begin(), row.end()) / size;
  for (float& value : row) value -= mean;
  const float variance = std::transform_reduce(row.begin(), row.end(), row.begin(), 0.0F) / size;
  const float scale = 1 / std::sqrt(variance + epsilon);
  for (std::size_t index = 0; index < row.size(); ++index) row[index] *= scale * norm.weight[index];
  for (std::size_t index = 0; index < norm.bias.size(); ++index) row[index] += norm.bias[index];
}

std::vector<float> apply_classification_head(const ClassificationHead& head, float norm_epsilon,
                                             std::vector<float> pooled) {
  if (head.dense) {
    pooled = apply_linear(*head.dense, pooled);
    for (float& value : pooled) value = apply_activation(head.activation, value);
  }
  if (head.norm) apply_layer_norm(*head.norm, norm_epsilon, pooled);
  return apply_linear(head.classifier, pooled);
}

}  // namespace forevec
