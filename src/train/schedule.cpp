#include "train/schedule.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>

namespace forevec::training {
namespace {

constexpr double unlimited = std::numeric_limits<double>::infinity();

double compute_max_steps(const Limits& limits, double steps_per_epoch) {
  constexpr double tolerance = 1e-9;  // Prevents 3 * (10 / 3) from rounding up to 11 steps.
  const double epoch_steps =
      std::ceil((limits.epochs.value_or(unlimited) * steps_per_epoch) - tolerance);
  return limits.steps ? std::min<double>(*limits.steps, epoch_steps) : epoch_steps;
}

}  // namespace

TrainingSchedule::TrainingSchedule(const Settings& settings, double steps_per_epoch)
    : max_steps_(compute_max_steps(settings.limits, steps_per_epoch)),
      max_seconds_(60 * settings.limits.minutes.value_or(unlimited)),
      warmup_steps_(settings.warmup_steps),
      decay_(settings.decay) {}

double TrainingSchedule::get_used_fraction(const TrainingProgress& progress) const {
  if (progress.step_count == 0) return 0;
  if (progress.elapsed_seconds >= max_seconds_) return 1;
  return std::max(progress.step_count / max_steps_,
                  (progress.elapsed_seconds - progress.startup_seconds) /
                      (max_seconds_ - progress.startup_seconds));
}

bool TrainingSchedule::is_finished(const TrainingProgress& progress) const {
  if (progress.step_count == 0) return false;
  // Reserves time for one step, the final validation, channel rescaling and saving.
  const double required_seconds =
      2.5 * (progress.elapsed_seconds - progress.startup_seconds) / progress.step_count;
  return progress.step_count >= max_steps_ ||
         progress.elapsed_seconds + required_seconds > max_seconds_;
}

float TrainingSchedule::get_rate_factor(const TrainingProgress& progress) const {
  const double warmup_factor =
      std::min(1.0, (progress.step_count + 1.0) / std::max(warmup_steps_, 1));
  const double used_fraction = get_used_fraction(progress);
  if (decay_ == Decay::linear) return warmup_factor * (1 - used_fraction);
  if (decay_ == Decay::cosine)
    return warmup_factor * (1 + std::cos(std::numbers::pi * used_fraction)) / 2;
  return warmup_factor;
}

}  // namespace forevec::training
