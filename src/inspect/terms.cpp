#include "inspect/terms.h"

#include <cmath>
#include <memory>
#include <utility>

#include "recipe/dense.h"

namespace forevec {
namespace {

using Vector = std::vector<float>;

float compute_l2_norm(const Vector& vector) { return std::sqrt(dot(vector, vector)); }

Vector scale_vector(std::span<const float> vector, float factor) {
  Vector result;
  for (const float value : vector) result.push_back(value * factor);
  return result;
}

// Returns the unnormalized embedding under `recipe`, which omits later postprocessing steps.
Vector postprocess_with_recipe(TokenizedInput tokenized_input, const ModelConfig& model_config,
                               Recipe recipe) {
  recipe.dimensions.reset();
  tokenized_input.dimensions = get_full_width(recipe, model_config);
  tokenized_input.recipe = std::make_shared<Recipe>(std::move(recipe));
  return tokenized_input.postprocess(false);
}

Vector backproject_reduction(Vector direction, const Recipe& recipe, int width) {
  if (!recipe.dimensions || recipe.dimension_reduction == DimensionReduction::truncate) {
    direction.resize(width);
    return direction;
  }
  Vector full_direction;
  for (int channel = 0; channel < width; ++channel) {
    Vector basis_vector(width);
    basis_vector[channel] = 1;
    full_direction.push_back(
        dot(apply_random_projection(basis_vector, *recipe.dimensions), direction));
  }
  return full_direction;
}

// Maps `direction` back through the linear layers and centering, adding their offsets to
// `constant_term`.
Vector backproject_transforms(Vector direction, const TokenizedInput& tokenized_input,
                              const ModelConfig& model_config, float& constant_term) {
  Recipe recipe = *tokenized_input.recipe;
  for (; !recipe.dense_layers.empty(); recipe.dense_layers.pop_back()) {
    Dense& dense = recipe.dense_layers.back();
    if (std::exchange(dense.activation, DenseActivation::identity) == DenseActivation::tanh) {
      const Vector preactivations = postprocess_with_recipe(tokenized_input, model_config, recipe);
      for (std::size_t index = 0; index < preactivations.size(); ++index) {
        if (preactivations[index] != 0)
          direction[index] *= std::tanh(preactivations[index]) / preactivations[index];
      }
    }
    if (dense.has_bias) constant_term += dot(dense.weights->bias, direction);
    direction = sum_weighted_rows(dense.weights->matrix, direction);
  }
  if (!recipe.mean) return direction;
  constant_term -= dot(*recipe.mean, direction);
  recipe.mean.reset();
  return scale_vector(direction, 1 / compute_l2_norm(postprocess_with_recipe(
                                         tokenized_input, model_config, recipe)));
}

std::vector<LinearTerm> backproject_fusion(std::span<const float> direction,
                                           const TokenizedInput& tokenized_input) {
  const Recipe& recipe = *tokenized_input.recipe;
  const std::vector<Vector> pooled_vectors = tokenized_input.average_pooled_vectors();
  std::vector<LinearTerm> terms;
  for (int readout_index = 0, request_index = 0; const Readout& readout : recipe.readouts) {
    const int layer_count = static_cast<int>(readout.layers.size());
    const bool is_routed = !readout.router.empty();
    const auto readout_vectors =
        std::span(pooled_vectors).subspan(request_index, is_routed ? layer_count : 1);
    const Vector weights = is_routed ? compute_layer_weights(readout.router, readout_vectors)
                                     : Vector(layer_count, 1 / static_cast<float>(layer_count));
    Matrix rows{static_cast<int>(readout_vectors.size()),
                static_cast<int>(readout_vectors.front().size())};
    for (const Vector& row : readout_vectors)
      rows.values.insert(rows.values.end(), row.begin(), row.end());
    const Vector readout_vector =
        is_routed ? sum_weighted_rows(rows, weights) : readout_vectors.front();
    const float readout_weight =
        recipe.readouts.size() > 1 ? readout.weight / compute_l2_norm(readout_vector) : 1;
    for (int index = 0; index < layer_count; ++index) {
      terms.push_back(
          {readout_index, is_routed ? request_index + index : request_index, readout.layers[index],
           scale_vector(direction.first(readout_vector.size()), readout_weight * weights[index])});
    }
    if (recipe.fusion == Fusion::concatenate) direction = direction.subspan(readout_vector.size());
    request_index += static_cast<int>(readout_vectors.size());
    ++readout_index;
  }
  return terms;
}

}  // namespace

LinearDecomposition decompose_similarity(const TokenizedInput& tokenized_input,
                                         const ModelConfig& model_config, Vector target) {
  LinearDecomposition result;
  target = scale_vector(target, 1 / compute_l2_norm(tokenized_input.postprocess(false)));
  target = backproject_reduction(std::move(target), *tokenized_input.recipe,
                                 get_full_width(*tokenized_input.recipe, model_config));
  target = backproject_transforms(std::move(target), tokenized_input, model_config,
                                  result.constant_term);
  result.terms = backproject_fusion(target, tokenized_input);
  return result;
}

Vector sum_weighted_rows(const Matrix& matrix, std::span<const float> weights) {
  Vector sum(matrix.column_count);
  for (int row = 0; row < matrix.row_count; ++row) {
    const std::span<const float> values = matrix.row(row);
    for (std::size_t index = 0; index < sum.size(); ++index)
      sum[index] += weights[row] * values[index];
  }
  return sum;
}

}  // namespace forevec
