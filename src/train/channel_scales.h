#pragma once

#include <vector>

#include "backends/torch/trainer.h"
#include "base/matrix.h"

// Outlier channel rescaling. A few channels of the last hidden state have several times the
// standard deviation of the others and dominate cosine similarity, so they are scaled down.
namespace forevec::training {

// Returns min(1, median standard deviation / channel's standard deviation) for each channel.
std::vector<float> compute_channel_scales(const Matrix& vectors);

// Computes the scales from the examples' anchor states. Returns an empty vector if there are too
// few distinct prompts.
std::vector<float> compute_channel_scales(libtorch::Trainer& trainer,
                                          const std::vector<libtorch::Example>& examples);

}  // namespace forevec::training
