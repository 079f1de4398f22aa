#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "model/weights.h"

namespace forevec {

enum class HeadPooling : std::uint8_t { first, mean, last };
enum class HeadActivation : std::uint8_t { tanh, relu, gelu };

// Maps a sequence's pooled final hidden state to a logit for each label.
template <class Norm, class Linear>
struct ClassificationHeadOf {
  HeadPooling pooling = HeadPooling::last;
  std::optional<Linear> dense;
  HeadActivation activation = HeadActivation::tanh;  // After `dense`.
  std::optional<Norm> norm;
  Linear classifier;
};

using ClassificationHead = ClassificationHeadOf<NormWeights, LinearWeights>;

std::vector<float> apply_classification_head(const ClassificationHead& head, float norm_epsilon,
                                             std::vector<float> pooled);

// In place.
void apply_layer_norm(const NormWeights& norm, float epsilon, std::span<float> row);

}  // namespace forevec
