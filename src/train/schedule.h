#pragma once

#include <cstdint>
#include <optional>

#include "train/settings.h"

namespace forevec::training {

// Progress of a training run. A checkpoint stores this and the trainer's tensors.
struct TrainingProgress {
  std::int64_t step_count = 0;
  double elapsed_seconds = 0;
  double startup_seconds = 0;  // Elapsed time before the first step.
  std::optional<double> first_validation_loss;
};

// Stopping criteria and learning rate schedule.
class TrainingSchedule {
 public:
  TrainingSchedule(const Settings& settings, double steps_per_epoch);

  // Returns the fraction of the step or time limit that has been used, in [0, 1].
  [[nodiscard]] double get_used_fraction(const TrainingProgress& progress) const;

  // True if the step limit is reached, or if another step of mean duration would exceed the time
  // limit.
  [[nodiscard]] bool is_finished(const TrainingProgress& progress) const;

  // Returns the next step's learning rate as a fraction of the peak rate.
  [[nodiscard]] float get_rate_factor(const TrainingProgress& progress) const;

 private:
  double max_steps_;  // This and `max_seconds_` are infinite if the limit is unset.
  double max_seconds_;
  int warmup_steps_;
  Decay decay_;
};

}  // namespace forevec::training
