#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <vector>

#include "forevec/types.h"

namespace forevec {

// Consecutive batch rows that continue one sequence. They attend to each other and to the rows of
// the segment's ancestors, so sequences with a common prefix share those rows.
struct Segment {
  int first_row = 0;
  int row_count = 0;
  int position = 0;  // The position of `first_row`: the row count of all ancestors.
  // The index of an earlier segment, whose rows all precede `first_row`.
  std::optional<int> parent;
};

// Sequences packed without padding. The segments cover the rows in order.
struct Batch {
  std::vector<Token> tokens;
  std::vector<Segment> segments;

  // Number of leading tokens whose keys and values the engine may store in its prefix cache.
  // Pooling indices must be >= `cacheable_prefix_length`.
  int cacheable_prefix_length = 0;

  std::vector<std::uint8_t> token_types;  // For the first rows; the others have type 0.

  [[nodiscard]] int get_token_type(int row) const {
    return row < std::ssize(token_types) ? token_types[row] : 0;
  }
  [[nodiscard]] int row_count() const { return static_cast<int>(tokens.size()); }
};

// The batch rows to average, in position order. Never empty. A repeated index is counted each time.
using PoolingIndices = std::vector<int>;

// Requests one vector per entry of `pools`: the mean of those rows at `site`, averaged over
// `layers`.
//
// Site::distribution exists only at the model's last layer. Its vector is the VocabularySketch of
// sqrt(softmax(logits)), with the logits computed from the pooled mean at Site::hidden.
struct BatchOutputRequest {
  Site site = Site::hidden;
  std::vector<int> layers;  // Ascending and not empty.
  std::vector<PoolingIndices> pools;
};

// Returns the number of layers that must run for `requests`.
inline int get_required_depth(const std::vector<BatchOutputRequest>& requests) {
  int depth = 0;
  for (const BatchOutputRequest& request : requests)
    depth = std::max(depth, request.layers.back() + 1);
  return depth;
}

}  // namespace forevec
