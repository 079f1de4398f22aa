#pragma once

#include <vector>

#include "model/batch.h"
#include "model/batch_layout.h"

namespace forevec {

// The part of a layer to compute: all sites up to `site`. Sites after Site::value are computed only
// for `rows`.
struct RequiredOutputs {
  Site site = Site::hidden;
  RowIndices rows;
};

// Requires the entire layer unless `layer_index` is the deepest requested layer.
RequiredOutputs get_required_outputs(int layer_index,
                                     const std::vector<BatchOutputRequest>& requests,
                                     const BatchLayout& layout);

// Converts the batch row indices in `pools` to indices into `rows`.
std::vector<PoolingIndices> remap_pooling_indices(const RowIndices& rows,
                                                  std::vector<PoolingIndices> pools);

}  // namespace forevec
