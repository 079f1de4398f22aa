#pragma once

#include <map>
#include <optional>
#include <vector>

#include "backends/torch/plugin/batch_plan.h"
#include "backends/torch/plugin/cuda_device.h"
#include "backends/torch/plugin/operations.h"
#include "backends/torch/plugin/row_kernels.h"

namespace forevec::libtorch {

// Whether the fused kernels support the model: flash attention, RMSNorm, a gated MLP, RoPE that
// depends only on the position, and sizes that are multiples of `chunk_size`.
bool supports_fused_operations(const ModelContext& context);

// The operations of model/backend.h for bf16 inference. Residual adds, norms and RoPE are evaluated
// lazily, inside the kernel of the operation that consumes their result.
class FusedOperations {
 public:
  using Norm = libtorch::Norm;
  using Linear = libtorch::Linear;  // Fused by `fuse_projections`.

  // Represents rope(norm(values + addend)); each step is optional.
  struct Activations {
    mutable Tensor values;
    mutable Tensor addend;
    mutable const Norm* norm = nullptr;
    Tensor rope_table;
  };

  struct Input {
    Tensor values;
    mutable Tensor outputs;  // The output of the fused projection, computed on first use.
  };

  // `indices` is `plan.indices` on the device. Without `cuda`, the kernels run on the host.
  FusedOperations(const ModelContext& context, CudaDevice* cuda, const BatchLayout& layout,
                  const BatchPlan& plan, Tensor indices, PrefixCursor prefix_cursor);

  // Whether `attend` can run without an upload, as a CUDA graph requires.
  static bool is_planned(const BatchPlan& plan, std::optional<int> window);

  Activations embed();
  Activations apply_norm(const Activations& x, const Norm& norm);
  Input prepare_linear_input(const Linear& layer, const Activations& x, const Norm* norm);
  static Activations apply_linear(const Linear& layer, const Input& input);
  Activations project_gate_up(const std::optional<Linear>& gate, const Linear& up,
                              const Input& input);
  Activations apply_rope(Activations x, const Matrix& rope_table, const RowIndices& rows);
  Activations attend(const Activations& queries, const RowIndices& rows, const Activations& keys,
                     const Activations& values, const BatchLayout& layout,
                     std::optional<int> window);
  Activations add(const Activations& x, const Activations& update);
  Activations gather_rows(const Activations& x, const RowIndices& rows);
  Activations pool_rows(const Activations& x, const std::vector<PoolingIndices>& pools,
                        float weight);

  // Runs the deferred add and norm.
  const Tensor& evaluate(const Activations& x);

 private:
  template <class Kernel>
  void launch(const Kernel& kernel, std::int64_t item_count, unsigned lane_count = 1);

  [[nodiscard]] const int* get_indices(IndexRange range) const;
  [[nodiscard]] Tensor allocate(std::int64_t row_count, std::int64_t column_count,
                                at::ScalarType type) const;
  Tensor add_and_normalize(const Activations& x, const Norm* norm, at::ScalarType type);
  Tensor launch_pool_rows(const Tensor& x, PoolPlan plan, float weight, at::ScalarType type);
  Tensor attend_in_passes(const Tensor& queries, const Tensor& keys, const Tensor& values);

  const ModelContext& context_;
  const ModelConfig& config_;
  CudaDevice* cuda_;
  const BatchLayout& layout_;
  const BatchPlan& plan_;
  Tensor indices_;
  PrefixCursor prefix_cursor_;
  std::map<std::optional<int>, Attention> unplanned_attentions_;  // By window.
};

// Concatenates the query, key and value projections into one matrix, and the gate and up
// projections into another.
DeviceLayer fuse_projections(DeviceLayer layer);

}  // namespace forevec::libtorch
