#pragma once

#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "backends/torch/plugin/tensors.h"
#include "model/batch_layout.h"
#include "model/model_config.h"

namespace forevec::libtorch {

// Whether PyTorch has variable-length flash attention for this model, device and dtype.
bool has_flash_attention(const ModelConfig& config, const DeviceContext& device_context);

// Attention for selected rows of a batch, planned once for all layers with the same window.
//
// A block is a run of consecutive query rows with a gathered copy of its visible keys. Flash
// attention takes blocks packed without padding. Otherwise blocks of similar size are padded to a
// common size. With flash attention, a cached prefix of all blocks is not copied for each: it gets
// a separate pass (cascade attention).
class Attention {
 public:
  Attention(const ModelConfig& config, const DeviceContext& device_context,
            bool use_flash_attention, const BatchLayout& layout, const RowIndices& rows,
            std::optional<int> window);

  Tensor operator()(const Tensor& queries, const Tensor& keys, const Tensor& values) const;

 private:
  struct Block {
    int first_query = 0;  // An index into the selected rows.
    int query_count = 0;
    int query_position = 0;
    std::span<const int> key_rows;
    int key_position = 0;
  };

  // The blocks of one kernel call. `query_offsets` and `key_offsets` hold each block's start
  // (cu_seqlens) if packed, and each row's position if padded.
  struct Group {
    int block_count = 0;
    int max_query_count = 0;
    int max_key_count = 0;
    Tensor query_rows, key_rows;  // The rows to gather; undefined for all rows.
    Tensor query_offsets, key_offsets;
    Tensor shared_query_offsets;  // For the shared prefix, all queries are one block.
  };

  [[nodiscard]] std::vector<Block> find_blocks(const BatchLayout& layout,
                                               const RowIndices& rows) const;
  [[nodiscard]] Group make_first_group(std::span<const Block> blocks) const;
  void split_shared_prefix(std::vector<Block>& blocks, const BatchLayout& layout,
                           const DeviceContext& device_context);
  // Returns the output, and the log-sum-exp of the scores by head and query.
  [[nodiscard]] std::pair<Tensor, Tensor> attend_packed(const Group& group, const Tensor& queries,
                                                        const Tensor& keys, const Tensor& values,
                                                        bool is_causal) const;
  [[nodiscard]] Tensor attend_in_cascade(const Group& group, const Tensor& queries,
                                         const Tensor& keys, const Tensor& values,
                                         const Tensor& shared_keys,
                                         const Tensor& shared_values) const;
  [[nodiscard]] Tensor attend_padded(const Group& group, Tensor queries, Tensor keys,
                                     Tensor values) const;

  const ModelConfig& config_;
  bool is_packed_;
  bool has_window_;
  int window_extent_;     // Visible positions before a query and, if bidirectional, after it.
  Tensor relative_bias_;  // Distances by heads; undefined if the model has none.
  std::vector<Group> groups_;
  Tensor shared_key_rows_, shared_key_offsets_;  // Undefined without a shared prefix.
  Tensor result_indices_;  // Each query's row in the groups' output; undefined if in order.
};

}  // namespace forevec::libtorch
