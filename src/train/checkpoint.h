#pragma once

#include <filesystem>
#include <string>

#include "backends/torch/trainer.h"
#include "train/schedule.h"
#include "train/settings.h"

namespace forevec::training {

// Values that must match between a checkpoint and the run that resumes from it.
struct RunFingerprint {
  OptionStrings settings;
  std::string embedder_digest;  // Digest of the model and the recipe.
  std::string data_digest;
};

struct CheckpointState {
  TrainingProgress progress;
  std::string log;
};

// Atomically replaces `directory` with a new checkpoint.
void write_checkpoint(const std::filesystem::path& directory, const RunFingerprint& run_fingerprint,
                      const TrainingProgress& progress, const std::string& log,
                      const libtorch::Trainer& trainer);

OptionStrings read_checkpoint_settings(const std::filesystem::path& directory);

// Throws, naming the mismatch, if the checkpoint's fingerprint differs from `run_fingerprint`.
CheckpointState read_checkpoint(const std::filesystem::path& directory,
                                const RunFingerprint& run_fingerprint);

void restore_trainer_state(const std::filesystem::path& directory, libtorch::Trainer& trainer);

}  // namespace forevec::training
