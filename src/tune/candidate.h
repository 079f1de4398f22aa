#pragma once

#include <memory>
#include <string>
#include <utility>

#include "base/matrix.h"
#include "embed/pipeline.h"
#include "math/statistics.h"
#include "tune/activation_store.h"

namespace forevec {

// The pooled activations of a task's inputs under one prompt template.
struct TemplateActivations {
  // `pipeline` must have one readout per site and layer.
  TemplateActivations(std::string template_name, const Pipeline& pipeline, int row_count)
      : name(std::move(template_name)),
        recipe(pipeline.recipe()),
        store(recipe.readouts, pipeline.config(), row_count) {}

  std::string name;
  Recipe recipe;  // Only the templates and token limits are used.
  ActivationStore store;
};

// A candidate recipe and its score.
struct Candidate {
  Recipe recipe;
  std::shared_ptr<const TemplateActivations> activations;
  // Before centering, linear layers and dimension reduction.
  std::shared_ptr<const Matrix> fused_vectors;
  Estimate score;  // On the held-out split.
};

// Returns `recipe` without centering, linear layers and dimension reduction.
Recipe strip_postprocessing(Recipe recipe);

// Both functions use the inference code path, so a saved recipe reproduces its tuning score.
Matrix compute_fused_vectors(const Recipe& recipe, const ModelConfig& model_config,
                             const ActivationStore& store, int row_count);
Matrix postprocess_vectors(const Recipe& recipe, const ModelConfig& model_config,
                           const Matrix& fused_vectors);

// Example: "aligned/last 20-27, centred".
std::string summarize_recipe(const Recipe& recipe);

}  // namespace forevec
