#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "backends/torch/plugin/attention.h"
#include "backends/torch/plugin/dropout.h"
#include "backends/torch/plugin/input_tables.h"
#include "backends/torch/plugin/layers.h"
#include "backends/torch/plugin/prefix_cursor.h"
#include "backends/torch/plugin/tensors.h"
#include "model/batch.h"
#include "model/batch_layout.h"
#include "model/decoder.h"
#include "model/model_config.h"
#include "model/weights.h"

namespace forevec::libtorch {

// The state shared by all batches of a model.
struct ModelContext {
  ModelContext(ModelConfig model_config, std::shared_ptr<const Weights> model_weights,
               const DeviceOptions& device_options);

  ModelConfig config;
  std::shared_ptr<const Weights> weights;
  DeviceContext device_context;
  bool use_flash_attention;
  std::shared_ptr<InputTables> input_tables;
};

// The training-only inputs of a forward pass.
struct TrainingState {
  Tensor look_ahead_embeddings;  // Added to the look-ahead tokens' inputs.
  const Dropout* dropout = nullptr;
  std::vector<std::uint64_t> dropout_keys;  // One per segment.
  bool use_gradient_checkpointing = false;
};

// Returns one tensor per request, with one row per pool. `context` and `device_model` must outlive
// the backward pass. `requests` index the rows that `prefix_cursor` does not supply.
Tensors run_decoder(const ModelContext& context, const DeviceModel& device_model,
                    const Batch& batch, const std::vector<BatchOutputRequest>& requests,
                    const YieldCallback& on_yield, PrefixCursor prefix_cursor,
                    TrainingState training_state = {});

// The operations of model/backend.h for one batch, under autograd.
class Operations : public std::enable_shared_from_this<Operations> {
 public:
  using Activations = Tensor;
  using Input = Tensor;
  using Norm = libtorch::Norm;
  using Linear = libtorch::Linear;

  Operations(const ModelContext& context, const Batch& batch, PrefixCursor prefix_cursor,
             TrainingState training_state);

  [[nodiscard]] const BatchLayout& layout() const { return layout_; }
  [[nodiscard]] bool uses_gradient_checkpointing() const {
    return training_state_.use_gradient_checkpointing;
  }

  Tensor embed(const Batch& batch);
  Tensor apply_norm(const Tensor& x, const Norm& norm);
  Tensor prepare_linear_input(const Linear& layer, const Tensor& x, const Norm* norm);
  Tensor apply_linear(const Linear& layer, const Tensor& input);
  Tensor project_gate_up(const std::optional<Linear>& gate, const Linear& up, const Tensor& input);
  Tensor apply_rope(const Tensor& x, const Matrix& rope_table, const RowIndices& rows);
  Tensor attend(const Tensor& queries, const RowIndices& rows, const Tensor& keys,
                const Tensor& values, const BatchLayout& layout, std::optional<int> window);
  Tensor add(const Tensor& x, const Tensor& update);
  Tensor gather_rows(const Tensor& x, const RowIndices& rows);
  Tensor pool_rows(const Tensor& x, const std::vector<PoolingIndices>& pools, float weight);

 private:
  const ModelContext& context_;
  const ModelConfig& config_;
  const DeviceContext& device_context_;
  BatchLayout layout_;
  Tensor positions_;
  PrefixCursor prefix_cursor_;
  TrainingState training_state_;
  // The rows of the last `attend`, and so of the next output projection.
  RowIndices attended_rows_;

  // A batch has at most two row selections, all rows and the deepest layer's, so the size
  // identifies the selection.
  std::map<std::pair<std::size_t, std::optional<int>>, Attention> attentions_;
  std::map<const Matrix*, Tensor> rope_tables_;
};

// Overload resolution in `decode` prefers this to the template, which it wraps with gradient
// checkpointing.
LayerOutputs<Operations> run_layer(Operations& backend, const LayerConfig& layer_config,
                                   const DeviceLayer& layer, const BatchLayout& layout,
                                   const RequiredOutputs& required, const Tensor& x);

}  // namespace forevec::libtorch
