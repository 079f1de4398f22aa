#include "backends/cpu/prefix_cache.h"

#include <fmt/format.h>

#include <algorithm>
#include <ranges>
#include <string>
#include <utility>

#include "base/cache.h"
#include "base/digest.h"

namespace forevec::cpu {
namespace {

// Increase it when a kernel's results change.
constexpr int stored_prefix_version = 1;

std::string make_prefix_key(const CachedPrefix& prefix, std::string_view model_key) {
  return fmt::format("prefix {} of {} by {}", stored_prefix_version,
                     compute_digest(std::as_bytes(std::span(prefix.trie_nodes))), model_key);
}

}  // namespace

bool is_long_prefix_of(const CachedPrefix& prefix, std::span<const Token> tokens) {
  constexpr int min_token_count = 64;
  return prefix.token_count() >= min_token_count && prefix.trie_nodes.size() <= tokens.size() &&
         std::ranges::equal(std::views::keys(prefix.trie_nodes),
                            tokens.first(prefix.token_count()));
}

void load_prefix(CachedPrefix& prefix, const ModelConfig& config, std::string_view model_key) {
  const auto entry = Cache().find(make_prefix_key(prefix, model_key));
  const int width = config.get_width(Site::value);
  const std::size_t matrix_size = prefix.trie_nodes.size() * width;
  if (!entry || entry->bytes.size() != 2 * config.layers.size() * matrix_size * sizeof(float))
    return;
  const auto* values = reinterpret_cast<const float*>(entry->bytes.data());
  prefix.layers.resize(config.layers.size());
  for (CachedPrefix::Layer& layer : prefix.layers) {
    for (Matrix* matrix : {&layer.keys, &layer.values}) {
      *matrix = {prefix.token_count(), width, {values, values + matrix_size}};
      values += matrix_size;
    }
  }
}

void store_prefix(const CachedPrefix& prefix, std::string_view model_key) {
  std::vector<float> values;
  for (const CachedPrefix::Layer& layer : prefix.layers) {
    values.append_range(layer.keys.values);
    values.append_range(layer.values.values);
  }
  Cache().store(make_prefix_key(prefix, model_key), std::as_bytes(std::span(values)));
}

PrefixCacheOperations::PrefixCacheOperations(const ModelConfig& config, Workspace& workspace,
                                             YieldCallback on_yield, const PrefixMatch& match,
                                             CachedPrefix& requested)
    : Operations(config, workspace, std::move(on_yield)),
      buffers_(workspace.buffers),
      match_(match),
      requested_(requested) {}

Activations PrefixCacheOperations::attend(const Activations& queries, const RowIndices& rows,
                                          const Activations& keys, const Activations& values,
                                          const BatchLayout& layout, std::optional<int> window) {
  const auto record_and_attend = [&](const Activations& all_keys, const Activations& all_values) {
    if (requested_.token_count() > match_.token_count) record_layer(all_keys, all_values);
    return Operations::attend(queries, rows, all_keys, all_values, layout, window);
  };
  if (match_.token_count == 0) return record_and_attend(keys, values);
  const CachedPrefix::Layer& cached_layer = match_.entry->layers[layer_index_++];
  return record_and_attend(append_cached_rows(keys, cached_layer.keys),
                           append_cached_rows(values, cached_layer.values));
}

Activations PrefixCacheOperations::append_cached_rows(const Activations& rows,
                                                      const Matrix& cached_rows) {
  Activations result(buffers_, rows.row_count() + match_.token_count, rows.width());
  for (int row = 0; row < result.row_count(); ++row) {
    std::ranges::copy(row < rows.row_count() ? rows[row] : cached_rows.row(row - rows.row_count()),
                      result[row].begin());
  }
  return result;
}

// The cached rows come last in `keys` and `values`, but first in the batch.
void PrefixCacheOperations::record_layer(const Activations& keys, const Activations& values) {
  std::vector<int> rows;
  for (int row = -match_.token_count; row < requested_.token_count() - match_.token_count; ++row)
    rows.push_back(row < 0 ? keys.row_count() + row : row);
  requested_.layers.push_back(
      {gather_rows(keys, rows).to_matrix(), gather_rows(values, rows).to_matrix()});
}

}  // namespace forevec::cpu
