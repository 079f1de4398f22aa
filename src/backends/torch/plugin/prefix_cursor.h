#pragma once

#include <ATen/ops/cat.h>

#include <cstddef>

#include "backends/torch/plugin/tensors.h"
#include "model/prefix_cache.h"

namespace forevec::libtorch {

using CachedPrefix = PrefixCacheEntry<Tensor>;

// One forward pass's access to a cached prefix, layer by layer. If the prefix has no layers yet,
// the pass computes and records them.
class PrefixCursor {
 public:
  PrefixCursor() = default;
  explicit PrefixCursor(CachedPrefix& prefix)
      : prefix_(&prefix), is_recording_(prefix.layers.empty()) {}

  [[nodiscard]] const CachedPrefix* prefix() const { return prefix_; }
  [[nodiscard]] bool is_recording() const { return is_recording_; }
  [[nodiscard]] int get_cached_token_count() const {
    return prefix_ == nullptr || is_recording_ ? 0 : prefix_->token_count();
  }

  // Returns the next layer's `keys` and `values`, followed by the cached rows.
  CachedPrefix::Layer append_cached_rows(const Tensor& keys, const Tensor& values) {
    if (is_recording_) {
      const auto copy_prefix_rows = [&](const Tensor& x) {
        return x.narrow(0, 0, prefix_->token_count())
            .to(values.scalar_type(), /*non_blocking=*/false, /*copy=*/true);
      };
      prefix_->layers.push_back({copy_prefix_rows(keys), copy_prefix_rows(values)});
    }
    if (get_cached_token_count() == 0) return {keys, values};
    const CachedPrefix::Layer& layer = prefix_->layers[layer_index_++];
    return {at::cat({keys.to(values.scalar_type()), layer.keys}), at::cat({values, layer.values})};
  }

 private:
  CachedPrefix* prefix_ = nullptr;
  bool is_recording_ = false;
  std::size_t layer_index_ = 0;
};

}  // namespace forevec::libtorch
