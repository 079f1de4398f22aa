#pragma once

#include <string>
#include <string_view>

#include "backends/torch/trainer.h"
#include "train/schedule.h"
#include "train/settings.h"

// Formats the records of log.jsonl and plots the losses.
namespace forevec::training {

// `progress` is the state after `step`.
std::string format_step_record(const TrainingProgress& progress, std::int64_t row_count,
                               const libtorch::Step& step, const libtorch::Losses& losses,
                               const Settings& settings);

std::string format_validation_record(const TrainingProgress& progress, double loss);

// Returns an SVG plot of the training and validation losses.
std::string render_loss_plot(std::string_view log);

}  // namespace forevec::training
