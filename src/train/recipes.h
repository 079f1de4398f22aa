#pragma once

#include "embed/pipeline.h"
#include "train/settings.h"
#include "train/train.h"

namespace forevec::training {

// InstEmb's default instruction, used for texts that have none.
inline constexpr const char* general_instruction = "What does the text say?";

// Loads the model with its saved recipe or with the requested method.
Pipeline load_initial_pipeline(const TrainOptions& options);

InitialState get_initial_state(const Pipeline& initial_pipeline, const TrainOptions& options);

// Returns the pipeline with the recipe to train.
Pipeline apply_training_recipe(const Pipeline& initial_pipeline, const RecipeOptions& overrides,
                               const Settings& settings);

// Returns the recipe to save after InstEmb training with the answer loss. Unless
// `has_trained_default_instruction`, calls without an instruction keep the untrained default's
// prompts and readout.
Recipe add_answer_readout(Recipe recipe, const ModelConfig& config,
                          bool has_trained_default_instruction);

}  // namespace forevec::training
