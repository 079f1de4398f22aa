#pragma once

#include <vector>

#include "base/matrix.h"
#include "model/batch.h"
#include "model/model_config.h"

namespace forevec {

// Batch row indices, in ascending order.
using RowIndices = std::vector<int>;

// Index tables derived from a batch's segments, computed once for all layers.
struct BatchLayout {
  // The first `cached_token_count` rows of `batch` come from the prefix cache. The remaining rows
  // are numbered from 0, and `key_rows` numbers the cached rows after them.
  BatchLayout(const ModelConfig& config, const Batch& batch, int cached_token_count = 0);

  [[nodiscard]] int get_max_sequence_length() const;

  int key_count = 0;                       // The number of rows, including the cached ones.
  RowIndices rows;                         // All uncached rows.
  std::vector<int> segment_indices;        // Per row.
  std::vector<int> positions;              // Per row.
  std::vector<std::vector<int>> key_rows;  // Per segment, the rows of its sequence by position.
  // Per entry of ModelConfig::ropes, each row's cosines, then sines.
  std::vector<Matrix> rope_tables;
};

}  // namespace forevec
