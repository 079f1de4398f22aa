#pragma once

#include <vector>

#include "backends/torch/trainer.h"
#include "model/config.h"
#include "recipe/recipe.h"
#include "train/settings.h"

namespace forevec::training {

// A trained module and its row range in the checkpoint tensor.
struct TargetModule {
  libtorch::Module module;
  int output_size = 0;  // Of the full tensor; 0 for a norm.
  int first_row = 0;    // Nonzero if only the value rows of a fused tensor are trained.
};

// Returns the modules of all layers that `readout` depends on or, with `settings.is_values_only`,
// the value projections of its layers.
std::vector<TargetModule> select_target_modules(const Architecture& architecture,
                                                const Readout& readout, const Settings& settings);

}  // namespace forevec::training
