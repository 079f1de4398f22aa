#include "recipe/dense.h"

#include <algorithm>
#include <cmath>
#include <random>

#include "base/fail.h"
#include "model/safetensors.h"

namespace forevec {

void softmax(std::span<float> values) {
  const float max_value = std::ranges::max(values);
  double sum = 0;
  for (float& value : values) sum += value = std::exp(value - max_value);
  for (float& value : values) value = static_cast<float>(value / sum);
}

Dense make_dense_layer(Matrix matrix, std::vector<float> bias) {
  auto weights = std::make_shared<LinearWeights>(LinearWeights{std::move(matrix), std::move(bias)});
  Dense dense{.input_size = weights->matrix.column_count,
              .output_size = weights->matrix.row_count,
              .has_bias = !weights->bias.empty()};
  dense.weights = std::move(weights);
  return dense;
}

void load_dense_weights(Dense& dense, const std::filesystem::path& file, const std::string& name) {
  const Safetensors tensors(file);
  const std::string bias_name = name + ".bias";
  if (!dense.has_bias && tensors.contains(bias_name)) {
    fail("{} has the tensor {}, but the dense layer is configured without a bias", file.string(),
         bias_name);
  }
  auto weights = std::make_shared<LinearWeights>();
  weights->matrix =
      tensors.get(name + ".weight", {dense.output_size, dense.input_size}).read_matrix();
  if (dense.has_bias) weights->bias = tensors.get(bias_name, {dense.output_size}).read();

  dense.weights = std::move(weights);
}

std::vector<float> apply_dense(const Dense& dense, std::span<const float> input) {
  std::vector<float> output(dense.output_size);
  for (int row = 0; row < dense.output_size; ++row) {
    float sum = dot(dense.weights->matrix.row(row), input);
    if (dense.has_bias) sum += dense.weights->bias[row];
    output[row] = dense.activation == DenseActivation::tanh ? std::tanh(sum) : sum;
  }
  return output;
}

// Adds channel i to output i mod `dimensions` with a random sign. This needs no matrix, so each
// request can choose `dimensions`. The C++ standard fixes the generator's output.
std::vector<float> apply_random_projection(std::span<const float> input, int dimensions) {
  std::mt19937 sign_generator;  // The default seed must never change.
  std::vector<float> output(dimensions);
  for (std::size_t channel = 0; channel < input.size(); ++channel) {
    output[channel % dimensions] += sign_generator() % 2 == 0 ? input[channel] : -input[channel];
  }
  for (int dimension = 0; dimension < dimensions; ++dimension) {
    const std::size_t channel_count = (input.size() - dimension + dimensions - 1) / dimensions;
    output[dimension] /= std::sqrt(static_cast<float>(channel_count));
  }
  return output;
}

}  // namespace forevec
