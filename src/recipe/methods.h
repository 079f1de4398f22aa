#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "forevec/embedder.h"
#include "model/model_config.h"
#include "recipe/recipe.h"

namespace forevec {

using NamedTemplates = std::map<std::string, Templates, std::less<>>;

// Selects `aligned-wva` without an instruction, and the answer distribution with one.
constexpr std::string_view auto_method = "auto";

// The recipe for a model without a saved or pretrained recipe.
Recipe make_default_recipe(const ModelConfig& config);

// For `cluster` and `classify`, which weight two readouts separately. Under an instruction, the
// result's vector has two halves of equal norm: the answer distribution, and the attention output
// of the layers that `auto` reads. Without one, both halves are the usual vector. Returns nullopt
// unless `recipe` has the readouts of `auto`, and no later step.
std::optional<Recipe> split_answer_readouts(Recipe recipe);

// See Pipeline::without_instructed_readouts.
Recipe remove_instructed_readouts(Recipe recipe, const ModelConfig& config,
                                  bool has_instruction = false);

// Applies `overrides` to `recipe` and validates the result. A method replaces the templates,
// readouts and fitted parameters; the other options are applied after it. `model_templates` adds
// named templates to the built-in ones.
Recipe apply_overrides(Recipe recipe, const RecipeOptions& overrides, const ModelConfig& config,
                       const NamedTemplates& model_templates);

}  // namespace forevec
