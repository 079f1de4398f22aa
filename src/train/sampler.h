#pragma once

#include <cstdint>
#include <vector>

#include "train/dataset.h"
#include "train/settings.h"

namespace forevec::training {

// Splits the pairs into training and validation sets and orders the training set. Pairs are
// identified by index.
class Sampler {
 public:
  Sampler(const std::vector<TrainingPair>& pairs, const Settings& settings);

  // One pair per held-out input. Independent of the seed.
  [[nodiscard]] const std::vector<int>& validation_indices() const { return validation_indices_; }

  // Number of pairs per epoch.
  [[nodiscard]] int size() const { return static_cast<int>(training_indices_.size()); }
  [[nodiscard]] int batch_size() const { return batch_size_; }

  // Deterministic in `step`. A batch may span two epochs.
  std::vector<int> get_batch(std::int64_t step);

 private:
  [[nodiscard]] std::vector<int> compute_epoch_order(std::int64_t epoch) const;

  const std::vector<TrainingPair>& pairs_;
  SamplingSettings sampling_;
  std::vector<int> training_indices_;
  std::vector<int> validation_indices_;
  int batch_size_ = 0;
  std::int64_t epoch_ = -1;
  std::vector<int> epoch_order_;  // Cached for `epoch_`.
};

}  // namespace forevec::training
