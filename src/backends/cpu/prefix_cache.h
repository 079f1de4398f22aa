#pragma once

#include <optional>
#include <span>
#include <string_view>

#include "backends/cpu/operations.h"
#include "model/prefix_cache.h"

// The CPU backend's side of model/prefix_cache.h.
namespace forevec::cpu {

using CachedPrefix = PrefixCacheEntry<Matrix>;
using PrefixMatch = PrefixCache<Matrix>::Match;

// Whether `prefix` is a long initial part of `tokens`.
bool is_long_prefix_of(const CachedPrefix& prefix, std::span<const Token> tokens);

// These use the disk cache, where `model_key` identifies the weights and the kernels. A miss leaves
// `prefix.layers` empty.
void load_prefix(CachedPrefix& prefix, const ModelConfig& config, std::string_view model_key);
void store_prefix(const CachedPrefix& prefix, std::string_view model_key);

// Attends to the cached keys and values of `match`. If `requested` is longer, records its layers.
class PrefixCacheOperations : public Operations {
 public:
  PrefixCacheOperations(const ModelConfig& config, Workspace& workspace, YieldCallback on_yield,
                        const PrefixMatch& match, CachedPrefix& requested);

  Activations attend(const Activations& queries, const RowIndices& rows, const Activations& keys,
                     const Activations& values, const BatchLayout& layout,
                     std::optional<int> window);

 private:
  Activations append_cached_rows(const Activations& rows, const Matrix& cached_rows);
  void record_layer(const Activations& keys, const Activations& values);

  BufferPool& buffers_;
  const PrefixMatch& match_;
  CachedPrefix& requested_;
  std::size_t layer_index_ = 0;
};

}  // namespace forevec::cpu
