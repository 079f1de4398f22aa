#pragma once

#include <optional>
#include <string_view>

#include "hub/hub.h"
#include "model/model_config.h"
#include "recipe/methods.h"
#include "recipe/recipe.h"
#include "tokenizer/tokenizer.h"

namespace forevec {

// The method of a cross-encoder, whose hidden states were not trained as embeddings.
constexpr std::string_view reranker_method = "reranker";

struct PretrainedRecipe {
  Recipe recipe;
  NamedTemplates prompts;
};

// Returns the recipe published with a sentence-transformers model, or with an adapter that is
// recognized by its id. Throws if the model uses an unsupported feature.
std::optional<PretrainedRecipe> find_pretrained_recipe(const ModelDirectory& directory,
                                                       const ModelConfig& model_config,
                                                       const Tokenizer& tokenizer);

// For an encoder that brings no recipe: mean pooling, as in sentence-transformers.
Recipe make_encoder_recipe(const std::filesystem::path& directory, const ModelConfig& model_config);

}  // namespace forevec
