#pragma once

#include <memory>
#include <span>
#include <vector>

#include "backends/torch/plugin/layers.h"
#include "model/batch_layout.h"

namespace forevec::libtorch {

// The embedding and RoPE tables on the device, so that a batch uploads only indices. A token's row
// is read from the checkpoint when the token first occurs.
class InputTables {
 public:
  InputTables(const ModelConfig& config, std::shared_ptr<const Weights> weights,
              const DeviceContext& device_context);

  // Extends the tables to cover `batch`, which may reallocate them, and returns its layout. The
  // layout's RoPE tables have no columns, except for LongRoPE, which depends on sequence lengths.
  BatchLayout prepare_batch(const Batch& batch, int cached_token_count);

  // Computes `Weights::embed` in f32 for the layout's rows. `positions` is `layout.positions` on
  // the device.
  [[nodiscard]] Tensor embed(const Batch& batch, const BatchLayout& layout,
                             const Tensor& positions) const;

  [[nodiscard]] const Tensor& token_embeddings() const { return token_embeddings_; }
  // One table per entry of ModelConfig::ropes, with one row per position.
  [[nodiscard]] const Tensors& rope_tables() const { return rope_tables_; }

 private:
  void load_addends();
  void load_token_embeddings(std::span<const Token> tokens);
  void extend_rope_tables(int position_count);

  ModelConfig config_;
  ModelConfig layout_config_;  // Has RoPE frequencies only for LongRoPE.
  std::shared_ptr<const Weights> weights_;
  DeviceContext device_context_;

  Tensor token_embeddings_;
  std::vector<bool> has_token_embedding_;
  Tensor position_embeddings_, token_type_embeddings_;  // Undefined if the model has none.
  Norm embedding_norm_;
  Tensors rope_tables_;
  int position_count_ = 0;
};

}  // namespace forevec::libtorch
