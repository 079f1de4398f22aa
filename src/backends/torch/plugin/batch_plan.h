#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <vector>

#include "model/batch.h"
#include "model/batch_layout.h"

namespace forevec::libtorch {

// A range of `BatchPlan::indices`.
struct IndexRange {
  int offset = 0;
  int size = 0;
};

// One call of variable-length flash attention: a block of query rows attends to a range of keys.
struct AttentionPass {
  IndexRange query_starts;  // One per block, plus the end offset.
  IndexRange key_starts;    // One per block, plus the end offset.
  IndexRange key_counts;    // Empty if each block's keys end where the next block's start.
  int max_query_count = 0;
  int max_key_count = 0;
};

struct PoolPlan {
  IndexRange rows;
  IndexRange starts;  // One per pool, plus the end offset.
};

// Every index that the fused kernels need for a batch, in one array, so that it takes one upload.
class BatchPlan {
 public:
  BatchPlan(const Batch& batch, const BatchLayout& layout,
            const std::vector<BatchOutputRequest>& requests);

  std::vector<int> indices;

  // Batches with equal signatures launch the same kernels with the same arguments.
  std::vector<std::int64_t> signature;

  int max_sequence_length = 0;
  IndexRange tokens, rows, positions;  // One element for each uncached row.
  IndexRange all_rows, all_positions;  // The uncached rows, then the cached rows.
  IndexRange selected_rows;            // The rows that the deepest layer computes.
  IndexRange selection_indices;        // Per row, its index in `selected_rows`, or 0.
  std::map<std::vector<PoolingIndices>, PoolPlan> pools;

  // Cascade attention. In the first pass a row attends to its own segment and to a copy of its
  // short ancestors. Each further pass covers one level of long shared ancestors, which are not
  // copied. There is no pass if the copies would take too much memory.
  std::vector<AttentionPass> passes;
  IndexRange key_rows, key_positions;

 private:
  IndexRange append_indices(std::span<const int> values);
  void plan_pools(const std::vector<PoolingIndices>& pool_list);
  void plan_attention(const Batch& batch, const BatchLayout& layout,
                      std::span<const int> row_positions);
  void append_pass(std::vector<int> query_starts, std::vector<int> key_starts,
                   std::span<const int> key_counts, int key_count);
};

}  // namespace forevec::libtorch
