#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "backends/torch/plugin/dropout.h"
#include "backends/torch/plugin/layers.h"
#include "backends/torch/plugin/operations.h"
#include "backends/torch/plugin/parameters.h"
#include "backends/torch/trainer.h"

namespace forevec::libtorch {

// A token sequence and the vectors to pool from it.
struct TrainingSequence {
  std::vector<Token> tokens;
  std::vector<PoolingIndices> pools;  // Positions in `tokens`.
  std::uint64_t example_id = 0;
  int view_index = 0;  // Distinguishes an example's sequences, for dropout.
};

// The model being trained (student) and the original frozen model (teacher). Both return one row
// per pool of each sequence, at the objective's site and layers.
class Network {
 public:
  // Registers the trainable tensors in `parameters`. `frozen_kernels` may be null.
  Network(const ModelContext& context, const TrainingConfig& training_config,
          FrozenLinearKernels* frozen_kernels, Parameters& parameters);

  // `step` seeds the dropout masks; nullopt disables dropout.
  [[nodiscard]] Tensor run_student(const std::vector<TrainingSequence>& sequences,
                                   std::optional<std::int64_t> step) const;

  // For InstEmb only.
  [[nodiscard]] Tensor run_teacher(const std::vector<TrainingSequence>& sequences) const;

 private:
  [[nodiscard]] Tensor run(const DeviceModel& device_model,
                           const std::vector<TrainingSequence>& sequences,
                           std::optional<std::int64_t> step) const;

  const ModelContext& context_;
  const TrainingConfig& training_config_;
  BatchOutputRequest request_;  // Without pools.
  int max_batch_rows_;
  DeviceModel student_;
  DeviceModel teacher_;
  Tensor look_ahead_embeddings_;
  std::optional<Dropout> dropout_;
};

}  // namespace forevec::libtorch
