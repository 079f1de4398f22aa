#include "backends/torch/plugin/batch_plan.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "model/required_outputs.h"

namespace forevec::libtorch {
namespace {

constexpr int min_shared_rows = 32;
constexpr std::size_t max_shared_levels = 3;
// The launch grid gives every block the size of the longest.
constexpr int max_block_queries = 512;
constexpr int max_copied_keys = 1 << 17;

// Sizes are rounded up, so that batches of similar size have the same signature.
int round_up_size(std::size_t size) { return static_cast<int>((size + 63) / 64 * 64); }

// Returns, per segment, the ancestors that get a separate attention pass, from the root down. A
// pass costs about as much as copying two keys per query.
std::vector<std::vector<int>> find_shared_ancestors(const std::vector<Segment>& segments) {
  std::vector<std::int64_t> leaf_counts(segments.size());
  std::vector<std::int64_t> subtree_rows(segments.size());
  for (std::size_t index = segments.size(); index-- > 0;) {
    leaf_counts[index] = std::max<std::int64_t>(leaf_counts[index], 1);
    subtree_rows[index] += segments[index].row_count;
    if (const auto parent = segments[index].parent) {
      leaf_counts[*parent] += leaf_counts[index];
      subtree_rows[*parent] += subtree_rows[index];
    }
  }
  std::vector<std::vector<int>> ancestors(segments.size());
  for (std::size_t index = 0; index < segments.size(); ++index) {
    const auto parent = segments[index].parent;
    if (!parent) continue;
    ancestors[index] = ancestors[*parent];
    const int row_count = segments[*parent].row_count;
    if (row_count >= min_shared_rows && ancestors[index].size() < max_shared_levels &&
        row_count * leaf_counts[*parent] > 2 * subtree_rows[*parent]) {
      ancestors[index].push_back(*parent);
    }
  }
  return ancestors;
}

}  // namespace

BatchPlan::BatchPlan(const Batch& batch, const BatchLayout& layout,
                     const std::vector<BatchOutputRequest>& requests)
    : max_sequence_length(layout.get_max_sequence_length()) {
  const RowIndices selection =
      get_required_outputs(get_required_depth(requests) - 1, requests, layout).rows;
  std::vector<int> inverse_selection(layout.rows.size());
  for (int index = 0; index < std::ssize(selection); ++index)
    inverse_selection[selection[index]] = index;

  std::vector<int> row_indices(layout.key_count);
  std::iota(row_indices.begin(), row_indices.end(), 0);
  std::vector<int> row_positions(layout.key_count);
  for (std::size_t index = 0; index < batch.segments.size(); ++index) {
    const std::vector<int>& sequence = layout.key_rows[index];
    for (int position = batch.segments[index].position; position < std::ssize(sequence); ++position)
      row_positions[sequence[position]] = position;
  }

  tokens = append_indices(std::span(batch.tokens).last(layout.rows.size()));
  all_rows = append_indices(row_indices);
  all_positions = append_indices(row_positions);
  rows = {all_rows.offset, tokens.size};
  positions = {all_positions.offset, tokens.size};
  selected_rows = append_indices(selection);
  selection_indices = append_indices(inverse_selection);
  for (const BatchOutputRequest& request : requests) {
    signature.insert(signature.end(), {static_cast<int>(request.site), std::ssize(request.layers)});
    signature.insert(signature.end(), request.layers.begin(), request.layers.end());
    plan_pools(request.pools);
    if (request.site != Site::value) plan_pools(remap_pooling_indices(selection, request.pools));
  }
  plan_attention(batch, layout, row_positions);
}

IndexRange BatchPlan::append_indices(std::span<const int> values) {
  const IndexRange range{static_cast<int>(indices.size()), static_cast<int>(values.size())};
  indices.insert(indices.end(), values.begin(), values.end());
  signature.push_back(range.size);
  return range;
}

// Equal lists share one plan, so the signature records which plan a list has.
void BatchPlan::plan_pools(const std::vector<PoolingIndices>& pool_list) {
  std::vector<int> pooled_rows;
  std::vector<int> starts{0};
  for (const PoolingIndices& pool : pool_list) {
    pooled_rows.insert(pooled_rows.end(), pool.begin(), pool.end());
    starts.push_back(static_cast<int>(pooled_rows.size()));
  }
  pooled_rows.resize(round_up_size(pooled_rows.size()));
  const PoolPlan plan{append_indices(pooled_rows), append_indices(starts)};
  signature.push_back(pools.try_emplace(pool_list, plan).first->second.rows.offset);
}

void BatchPlan::plan_attention(const Batch& batch, const BatchLayout& layout,
                               std::span<const int> row_positions) {
  const std::vector<Segment>& segments = batch.segments;
  const int cached_token_count = batch.row_count() - rows.size;
  // The segments before this index are entirely cached, so they have no queries.
  const int first_segment = layout.segment_indices.front();
  const std::vector<std::vector<int>> ancestors = find_shared_ancestors(segments);
  std::vector<int> keys, query_starts, key_starts;
  std::vector<int> key_offsets(segments.size());  // The offset in `keys` of each segment's rows.
  for (int index = first_segment; index < std::ssize(segments); ++index) {
    const Segment& segment = segments[index];
    const auto sequence = layout.key_rows[index].begin();
    const bool continues_block = index > first_segment && segment.parent == index - 1 &&
                                 ancestors[index] == ancestors[index - 1];
    if (!continues_block) {
      query_starts.push_back(std::max(segment.first_row - cached_token_count, 0));
      key_starts.push_back(static_cast<int>(keys.size()));
      int position = 0;
      for (const int shared_ancestor : ancestors[index]) {
        keys.insert(keys.end(), sequence + position, sequence + segments[shared_ancestor].position);
        position = segments[shared_ancestor].position + segments[shared_ancestor].row_count;
      }
      keys.insert(keys.end(), sequence + position, sequence + segment.position);
    }
    key_offsets[index] = static_cast<int>(keys.size());
    keys.insert(keys.end(), sequence + segment.position, layout.key_rows[index].end());
    if (std::ssize(keys) > batch.row_count() + max_copied_keys) return;
  }
  append_pass(std::move(query_starts), std::move(key_starts), {}, static_cast<int>(keys.size()));

  const std::size_t level_count = std::ranges::max(ancestors, {}, &std::vector<int>::size).size();
  for (int index = 0; level_count > 0 && index < first_segment; ++index) {
    key_offsets[index] = static_cast<int>(keys.size());
    keys.insert(keys.end(), layout.key_rows[index].begin() + segments[index].position,
                layout.key_rows[index].end());
  }
  const int key_count = static_cast<int>(keys.size());
  keys.resize(round_up_size(keys.size()));
  key_rows = append_indices(keys);
  for (int& key : keys) key = row_positions[key];
  key_positions = append_indices(keys);

  for (std::size_t level = 0; level < level_count; ++level) {
    std::vector<int> block_queries, block_keys, key_counts;
    for (int row = 0, previous_ancestor = 0; row < rows.size; ++row) {
      const std::vector<int>& path = ancestors[layout.segment_indices[row]];
      const int shared_ancestor = level < path.size() ? path[level] : -1;
      if (row > 0 && shared_ancestor == previous_ancestor &&
          row - block_queries.back() < max_block_queries)
        continue;
      previous_ancestor = shared_ancestor;
      block_queries.push_back(row);
      block_keys.push_back(shared_ancestor >= 0 ? key_offsets[shared_ancestor] : 0);
      key_counts.push_back(shared_ancestor >= 0 ? segments[shared_ancestor].row_count : 0);
    }
    append_pass(std::move(block_queries), std::move(block_keys), key_counts, key_count);
  }
}

void BatchPlan::append_pass(std::vector<int> query_starts, std::vector<int> key_starts,
                            std::span<const int> key_counts, int key_count) {
  query_starts.push_back(rows.size);
  key_starts.push_back(key_count);
  const auto get_max_difference = [](std::vector<int> starts) {
    std::adjacent_difference(starts.begin(), starts.end(), starts.begin());
    return std::ranges::max(starts);
  };
  const AttentionPass pass{
      .query_starts = append_indices(query_starts),
      .key_starts = append_indices(key_starts),
      .key_counts = append_indices(key_counts),
      .max_query_count = round_up_size(get_max_difference(query_starts)),
      .max_key_count = round_up_size(key_counts.empty() ? get_max_difference(key_starts)
                                                        : std::ranges::max(key_counts))};
  signature.insert(signature.end(), {pass.max_query_count, pass.max_key_count});
  passes.push_back(pass);
}

}  // namespace forevec::libtorch
