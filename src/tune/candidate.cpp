#include "tune/candidate.h"

#include <fmt/format.h>

#include <algorithm>
#include <span>
#include <vector>

#include "runtime/tokenized_input.h"
#include "tune/report.h"

namespace forevec {
namespace {

// Each row of `pooled_matrices` is one text. Rows of empty texts remain zero.
Matrix postprocess_rows(const Recipe& recipe, int dimensions,
                        std::span<const Matrix> pooled_matrices) {
  TokenizedInput input{.recipe = std::make_shared<Recipe>(recipe), .dimensions = dimensions};
  Matrix vectors = Matrix::zeros(pooled_matrices.front().row_count, dimensions);
  for (int row = 0; row < vectors.row_count; ++row) {
    if (dot(pooled_matrices.front().row(row), pooled_matrices.front().row(row)) == 0) continue;
    input.sequences.assign(1, {});
    for (const Matrix& pooled_matrix : pooled_matrices) {
      input.sequences[0].pooling_requests.push_back(
          {.pooled_vector = {pooled_matrix.row(row).begin(), pooled_matrix.row(row).end()}});
    }
    std::ranges::copy(input.postprocess(), vectors.row(row).begin());
  }
  return vectors;
}

}  // namespace

Recipe strip_postprocessing(Recipe recipe) {
  const Fusion fusion = recipe.fusion;
  recipe = replace_readouts(recipe, recipe.readouts);
  recipe.fusion = fusion;
  return recipe;
}

Matrix compute_fused_vectors(const Recipe& recipe, const ModelConfig& model_config,
                             const ActivationStore& store, int row_count) {
  std::vector<Matrix> pooled_matrices;
  for (const Readout& readout : recipe.readouts) {
    if (readout.router.empty()) {
      pooled_matrices.push_back(store.read_mean(readout.site, readout.layers, row_count));
    } else {
      for (const int layer : readout.layers)
        pooled_matrices.push_back(store.read(readout.site, layer, row_count));
    }
  }
  const Recipe fusion_recipe = strip_postprocessing(recipe);
  return postprocess_rows(fusion_recipe, get_full_width(fusion_recipe, model_config),
                          pooled_matrices);
}

Matrix postprocess_vectors(const Recipe& recipe, const ModelConfig& model_config,
                           const Matrix& fused_vectors) {
  Recipe postprocessing_recipe = recipe;
  postprocessing_recipe.readouts.assign(1, {});
  return postprocess_rows(postprocessing_recipe,
                          recipe.dimensions.value_or(get_full_width(recipe, model_config)),
                          {&fused_vectors, 1});
}

std::string summarize_recipe(const Recipe& recipe) {
  std::string text = describe_readouts(recipe.readouts);
  if (recipe.mean) text += ", centred";
  if (!recipe.dense_layers.empty()) {
    const bool is_square =
        recipe.dense_layers.back().output_size == recipe.dense_layers.front().input_size;
    text += is_square ? ", mapped"
                      : fmt::format(", mapped to {}", recipe.dense_layers.back().output_size);
  }
  if (recipe.dimensions) text += fmt::format(", shortened to {}", *recipe.dimensions);
  return text;
}

}  // namespace forevec
