#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "forevec/embedder.h"
#include "model/engine.h"
#include "recipe/recipe.h"
#include "runtime/batch_builder.h"
#include "runtime/tokenized_input.h"
#include "tokenizer/tokenizer.h"

namespace forevec {

class LoadedModel;
struct SavedEmbedder;

// A loaded model and a recipe, for callers that do their own scheduling:
//
// 1. `tokenize_input`, on any thread.
// 2. `make_batch_builder`, then `BatchBuilder::try_add` for each sequence until one does not fit.
// 3. `BatchBuilder::run` with `engine()`, always on the same thread.
// 4. `TokenizedInput::postprocess`, on any thread.
//
// Copies are cheap and share the model. Thread-safe, except for the engine.
class Pipeline {
 public:
  // Loads and validates the model. The engine prepares the weights on first use.
  explicit Pipeline(const Options& options);

  // Returns a pipeline with the same model and engine and with `overrides` applied. Cheap enough to
  // call per request.
  [[nodiscard]] Pipeline with_overrides(const RecipeOptions& overrides) const;

  // Like `with_overrides`, for any recipe. If the model lacks the recipe's look-ahead tokens, the
  // result can tokenize but not run.
  [[nodiscard]] Pipeline with_recipe(Recipe recipe) const;

  // For training, tuning and inspection, which use a single list of readouts: replaces the method
  // `auto` with `aligned-wva`, keeps an InstEmb embedder's look-ahead readout if it applies given
  // `has_instruction`, and otherwise clears `instructed_readouts`.
  [[nodiscard]] Pipeline without_instructed_readouts(bool has_instruction = false) const;

  // Throws if no text can be embedded with `instruction` and `role`. An empty string means no
  // instruction.
  void check_instruction(std::string_view instruction, Role role) const;

  // Runs `check_instruction` on the request's instructions and returns them, or one empty string if
  // there are none.
  [[nodiscard]] std::vector<std::string> validate_instructions(const Request& request) const;

  [[nodiscard]] TokenizedInput tokenize_input(std::string_view text, std::string_view instruction,
                                              Role role) const;

  // These return an empty builder, with the engine's token budget or with `token_budget`.
  [[nodiscard]] BatchBuilder make_batch_builder() const;
  [[nodiscard]] BatchBuilder make_batch_builder(int token_budget) const;

  [[nodiscard]] Engine& engine() const;
  [[nodiscard]] const ModelConfig& config() const;
  [[nodiscard]] const Weights& weights() const;
  [[nodiscard]] const Tokenizer& tokenizer() const;
  [[nodiscard]] const Recipe& recipe() const { return *recipe_; }

  // Returns the recipe whose `readouts` apply to `instruction`. An empty string means no
  // instruction.
  [[nodiscard]] const std::shared_ptr<const Recipe>& get_recipe(std::string_view instruction) const;

  // The model's id or directory.
  [[nodiscard]] const std::string& name() const;

  // Returns the number of layers that the recipe needs without an instruction, for
  // `Engine::prepare`.
  [[nodiscard]] int get_required_depth() const;
  [[nodiscard]] bool has_lm_head() const;  // A checkpoint may have been saved without it.

  // Returns the data from which `save_embedder` writes a directory that gives the same vectors and
  // depends only on the base model.
  [[nodiscard]] SavedEmbedder to_saved_embedder() const;

  // For callers that need the model's files, such as training.
  [[nodiscard]] const LoadedModel& loaded_model() const { return *model_; }

  // These implement the corresponding Embedder methods.
  [[nodiscard]] int dimensions() const;
  [[nodiscard]] std::string compute_fingerprint() const;
  [[nodiscard]] std::string describe() const;

 private:
  class PromptCache;

  void set_recipe(Recipe recipe, RecipeOptions overrides);

  std::shared_ptr<const LoadedModel> model_;
  std::shared_ptr<const Recipe> recipe_;
  std::shared_ptr<const Recipe> instructed_recipe_;
  std::shared_ptr<PromptCache> prompt_cache_;
};

}  // namespace forevec
