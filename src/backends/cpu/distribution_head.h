#pragma once

#include <functional>
#include <span>
#include <vector>

#include "backends/cpu/cpu_engine.h"
#include "backends/cpu/linear.h"
#include "backends/cpu/workspace.h"
#include "base/cache.h"
#include "model/sketch.h"

namespace forevec::cpu {

// Computes Site::distribution and next tokens from final hidden states.
class DistributionHead {
 public:
  // Memory-maps the packed LM head from the cache, or packs and caches it. `get_calibration_states`
  // returns the final hidden states of `settings.calibration_tokens`, and is called only when
  // packing for int8.
  DistributionHead(const ModelConfig& config, const Weights& weights, const Settings& settings,
                   const std::function<Matrix()>& get_calibration_states);

  // `hidden_states` are after the final norm. Each result row depends only on its input row.
  [[nodiscard]] Matrix project(const Matrix& hidden_states, Workspace& workspace) const;

  // Implements Engine::predict_tokens.
  [[nodiscard]] TokenPredictions predict_tokens(const Matrix& hidden_states, int token_count,
                                                int top_k, Workspace& workspace) const;

 private:
  // Calls `callback` in parallel, with the square roots of each row's next-token probabilities.
  void for_each_distribution(
      const Matrix& hidden_states, Workspace& workspace,
      const std::function<void(int row, std::span<const float> roots)>& callback) const;

  const ModelConfig& config_;
  VocabularySketch sketch_;
  std::vector<SharedBytes> packed_blocks_;
  std::vector<Linear> blocks_;  // Consecutive token ranges, with one shared activation transform.
};

}  // namespace forevec::cpu
