#pragma once

#include <span>
#include <vector>

#include "base/matrix.h"
#include "classify/plan.h"

namespace forevec {

// softmax(weights x normalize(vector - center) + biases), where each part of the vector is
// normalized separately.
struct LinearModel {
  std::vector<float> part_weights;  // See `ClassifierPlan::State`.
  std::vector<float> center;
  Matrix weights;  // One row for each label.
  std::vector<float> biases;

  // Depends on `vector` alone, bit for bit.
  [[nodiscard]] std::vector<double> compute_probabilities(std::span<const float> vector) const;
};

// `reference_vectors` has one row for each of `ClassifierPlan::reference_texts`.
LinearModel fit_linear_model(const ClassifierPlan::State& plan, MatrixView reference_vectors);

}  // namespace forevec
