#include "model/required_outputs.h"

#include <algorithm>

namespace forevec {

RequiredOutputs get_required_outputs(int layer_index,
                                     const std::vector<BatchOutputRequest>& requests,
                                     const BatchLayout& layout) {
  if (layer_index + 1 < get_required_depth(requests)) return {Site::hidden, layout.rows};

  RequiredOutputs required{Site::value, {}};
  std::vector<bool> is_required(layout.rows.size());
  for (const BatchOutputRequest& request : requests) {
    if (request.layers.back() != layer_index || request.site == Site::value) continue;
    required.site = std::max(required.site, std::min(request.site, Site::hidden));
    for (const PoolingIndices& pool : request.pools) {
      for (const int row : pool) is_required[row] = true;
    }
  }
  for (const int row : layout.rows) {
    if (is_required[row]) required.rows.push_back(row);
  }
  return required;
}

std::vector<PoolingIndices> remap_pooling_indices(const RowIndices& rows,
                                                  std::vector<PoolingIndices> pools) {
  for (PoolingIndices& pool : pools) {
    for (int& row : pool)
      row = static_cast<int>(std::ranges::lower_bound(rows, row) - rows.begin());
  }
  return pools;
}

}  // namespace forevec
