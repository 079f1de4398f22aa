#pragma once

#include <memory>
#include <span>
#include <vector>

#include "backends/torch/trainer.h"
#include "embed/pipeline.h"
#include "model/config.h"
#include "train/modules.h"
#include "train/settings.h"
#include "train/train.h"

namespace forevec::training {

// A trainer and the metadata needed to export its parameters.
struct TrainableModel {
  Architecture architecture;
  std::vector<TargetModule> targets;
  std::unique_ptr<libtorch::Trainer> trainer;
  std::vector<float> channel_scales;  // Multiply the final norm's output. May be empty.
  Precision precision = Precision::f32;
};

// Initializes from the pipeline's adapter and look-ahead vectors, if present. New look-ahead
// vectors are initialized from `sample_batch`.
TrainableModel make_trainable_model(const Pipeline& pipeline, const TrainOptions& options,
                                    const Settings& settings,
                                    std::span<const libtorch::Example> sample_batch);

}  // namespace forevec::training
