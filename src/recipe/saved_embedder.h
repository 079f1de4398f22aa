#pragma once

#include <filesystem>
#include <functional>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <vector>

#include "base/json.h"
#include "model/safetensors_writer.h"
#include "recipe/recipe.h"

namespace forevec {

// The content of a saved embedder's directory.
struct SavedEmbedder {
  std::string model;   // An id or a path. May be empty if the directory has the weights.
  std::string commit;  // May be empty.
  Recipe recipe;
  Matrix look_ahead_embeddings;              // One input embedding per look-ahead token.
  std::vector<std::filesystem::path> files;  // Adapter and tokenizer files to copy.
};

// Validates the schema, but not compatibility with a model. Fitted tensors are not loaded.
SavedEmbedder parse_saved_embedder(const Json& json);

nlohmann::ordered_json to_json(const SavedEmbedder& saved_embedder);

// Returns the tensors of forevec.safetensors, as views into the arguments.
std::vector<NamedTensor> collect_fitted_tensors(const Recipe& recipe,
                                                const Matrix& look_ahead_embeddings);

// Reads forevec.json and forevec.safetensors.
SavedEmbedder read_saved_embedder(const std::filesystem::path& directory);

// Returns the tokenizer files that exist in `directory`.
std::vector<std::filesystem::path> find_tokenizer_files(const std::filesystem::path& directory);

// Throws unless `directory` is absent, empty or, with `overwrite`, a saved embedder. Also call it
// before a long computation, to fail early.
void check_destination(const std::filesystem::path& directory, bool overwrite);

// Throws if `directory` holds the model that `saved_embedder` refers to. May also be called early.
void check_not_model_directory(const std::filesystem::path& directory,
                               const SavedEmbedder& saved_embedder);

// Writes `directory` atomically. `add_files` may write an adapter or weights into the temporary
// directory passed to it. Unrelated files in a replaced directory are preserved.
void save_embedder(const std::filesystem::path& directory, const SavedEmbedder& saved_embedder,
                   bool overwrite,
                   const std::function<void(const std::filesystem::path&)>& add_files = {});

}  // namespace forevec
