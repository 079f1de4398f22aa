#pragma once

#include <filesystem>
#include <optional>
#include <string_view>

#include "forevec/embedder.h"
#include "hub/hub.h"
#include "recipe/recipe.h"

namespace forevec {

constexpr std::string_view default_model_id = "HuggingFaceTB/SmolLM2-360M-Instruct";

// The locations of an embedder's components on disk.
struct ModelSource {
  ModelDirectory requested;  // From `Options::model`.
  ModelDirectory model;      // Equals `requested`, unless that is a saved embedder without weights.
  ModelDirectory base;       // The base weights, if `model` is an adapter; otherwise `model`.
  std::optional<std::filesystem::path> adapter;
  std::filesystem::path tokenizer;
  std::optional<Recipe> saved_recipe;
  Matrix look_ahead_embeddings;
};

// Resolves `options.model` from a saved embedder to its model and from an adapter to its base
// model, downloading missing files.
ModelSource fetch_model_source(const Options& options);

}  // namespace forevec
