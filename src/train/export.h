#pragma once

#include <filesystem>
#include <vector>

#include "embed/pipeline.h"
#include "train/settings.h"
#include "train/trainable_model.h"

namespace forevec::training {

// Saves the recipe and the trained weights: a PEFT adapter, or a full model in Transformers format.
// Copies `log_files` into the output directory.
void save_trained_embedder(const Pipeline& pipeline, const TrainableModel& trainable_model,
                           const Settings& settings, const TrainOptions& options,
                           const std::vector<std::filesystem::path>& log_files);

}  // namespace forevec::training
