#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "backends/cpu/kernels.h"
#include "backends/cpu/linear.h"
#include "backends/cpu/memory.h"
#include "backends/cpu/workspace.h"
#include "model/batch.h"
#include "model/batch_layout.h"
#include "model/engine.h"
#include "model/model_config.h"
#include "model/weights.h"

namespace forevec::cpu {

// The operations of model/backend.h, parallelized over tasks. Their results must not outlive the
// workspace.
class Operations {
 public:
  using Activations = cpu::Activations;
  using Norm = cpu::Norm;
  using Linear = cpu::Linear;

  // Dense rows, padded to a multiple of `block_size`, in the GEMM kernel's input format.
  struct Input {
    int row_count = 0;
    int channel_count = 0;
    std::size_t row_size = 0;
    BufferPool::Buffer values;
    BufferPool::Buffer scales;  // For int8, one RowScale per row.
  };

  // Operations on more rows than the token budget call `on_yield` periodically.
  Operations(const ModelConfig& config, Workspace& workspace, YieldCallback on_yield);

  Activations embed(const Weights& weights, const Batch& batch, const BatchLayout& layout);
  Activations apply_norm(const Activations& x, const Norm& norm);
  Input prepare_linear_input(const Linear& layer, const Activations& x, const Norm* norm);
  Activations apply_linear(const Linear& layer, const Input& input);
  Activations project_gate_up(const std::optional<Linear>& gate, const Linear& up,
                              const Input& input);
  Activations apply_rope(Activations x, const Matrix& rope_table, const RowIndices& rows);
  Activations attend(const Activations& queries, const RowIndices& rows, const Activations& keys,
                     const Activations& values, const BatchLayout& layout,
                     std::optional<int> window);
  Activations add(Activations x, const Activations& update);
  Activations gather_rows(const Activations& x, const RowIndices& rows);
  Activations pool_rows(const Activations& x, const std::vector<PoolingIndices>& pools,
                        float weight);

 private:
  // One task of a linear layer.
  struct TileTask {
    int first_row;
    int tile_index;
    int worker_index;
    Tile output;
  };

  void run_in_slices(int task_count, int slice_size,
                     const std::function<void(int task, int worker_index)>& function) const;
  void for_each_row(int row_count,
                    const std::function<void(int row, int worker_index)>& function) const;
  Activations for_each_tile(const Linear& layer, const Input& input,
                            const std::function<void(const TileTask&)>& function);
  Accumulators multiply(const Linear& layer, const Input& input, const TileTask& task,
                        int buffer_index);

  const ModelConfig& config_;
  Workspace& workspace_;
  YieldCallback on_yield_;
  Precision layer_precision_ = workspace_.precision;  // Set by `prepare_linear_input`.
};

}  // namespace forevec::cpu
