#include "runtime/batch_builder.h"

#include <algorithm>
#include <cmath>
#include <ranges>
#include <utility>

namespace forevec {
namespace {

// Large enough for the default few-shot examples, while leaving prefix cache capacity for other
// templates.
constexpr int max_template_prefix_length = 1024;

}  // namespace

std::vector<int> BatchBuilder::find_prefix_path(std::span<const Token> tokens) const {
  std::vector<int> path;
  path.reserve(tokens.size());
  if (!shares_prefixes_) return path;
  std::optional<int> row = last_root_;
  for (const Token token : tokens) {
    while (row && nodes_[*row].token != token) row = nodes_[*row].previous_sibling;
    if (!row) break;
    path.push_back(*row);
    row = nodes_[*row].last_child;
  }
  return path;
}

// Adds trie nodes for the `tokens` beyond the end of `path`.
void BatchBuilder::extend_path(std::vector<int>& path, std::span<const Token> tokens) {
  for (const Token token : tokens.subspan(path.size())) {
    const auto parent = path.empty() ? std::nullopt : std::optional(path.back());
    const std::optional<int> previous_sibling =
        std::exchange(parent ? nodes_[*parent].last_child : last_root_, row_count());
    path.push_back(row_count());
    nodes_.push_back({.token = token, .parent = parent, .previous_sibling = previous_sibling});
  }
}

void BatchBuilder::add_prefixes(std::span<const std::vector<Token>> prefixes, int max_row_count) {
  for (const std::vector<Token>& tokens : prefixes) {
    std::vector<int> path = find_prefix_path(tokens);
    if (!shares_prefixes_ || row_count() + std::ssize(tokens) - std::ssize(path) > max_row_count)
      break;
    extend_path(path, tokens);
  }
  cacheable_prefix_length_ = prefix_row_count_ = row_count();
}

bool BatchBuilder::try_add(Sequence& sequence) {
  std::vector<int> path = find_prefix_path(sequence.tokens);
  const int length = static_cast<int>(sequence.tokens.size());
  const int shared_count = static_cast<int>(path.size());
  const int new_count = length - shared_count;
  const int max_row_count =
      shared_count >= new_count ? 2 * std::max(token_budget_, length) : token_budget_;
  if (!requests_.empty() && new_count > 0 &&
      row_count() - prefix_row_count_ + new_count > max_row_count)
    return false;

  if (empty() && shares_prefixes_)
    cacheable_prefix_length_ = std::min(sequence.prefix_length, max_template_prefix_length);
  extend_path(path, sequence.tokens);
  for (const auto [row, token_type] : std::views::zip(path, sequence.token_types)) {
    nodes_[row].token_type = token_type;
  }

  for (PoolingRequest& pooling_request : sequence.pooling_requests)
    add_pooling_request(pooling_request, path);
  return true;
}

void BatchBuilder::add_pooling_request(PoolingRequest& pooling_request,
                                       const std::vector<int>& path) {
  const auto is_same_output = [&](const BatchOutputRequest& request) {
    return request.site == pooling_request.site &&
           std::ranges::equal(request.layers, pooling_request.layers);
  };
  const std::size_t index = std::ranges::find_if(requests_, is_same_output) - requests_.begin();
  if (index == requests_.size()) {
    requests_.push_back(
        {pooling_request.site, {pooling_request.layers.begin(), pooling_request.layers.end()}});
    pooling_requests_.emplace_back();
  }
  // Engines only average, so a maximum is taken over pools of one row.
  const std::size_t pool_size =
      pooling_request.is_max_pooled ? 1 : pooling_request.positions.size();
  for (const auto positions : std::views::chunk(pooling_request.positions, pool_size)) {
    PoolingIndices& pool = requests_[index].pools.emplace_back(positions.begin(), positions.end());
    for (int& row : pool) row = path[row];
    cacheable_prefix_length_ = std::min(cacheable_prefix_length_, pool.front());
    pooling_requests_[index].push_back(&pooling_request);
  }
}

// A segment ends at every trie branch, since its descendants attend to all of its rows.
Batch BatchBuilder::build_batch() const {
  Batch batch{.cacheable_prefix_length = cacheable_prefix_length_};
  std::vector<int> segment_indices(nodes_.size());
  for (int row = 0; row < row_count(); ++row) {
    const std::optional<int> parent = nodes_[row].parent;
    if (!parent) {
      batch.segments.push_back({.first_row = row});
    } else if (*parent != row - 1 || nodes_[*parent].last_child != row) {
      const Segment parent_segment = batch.segments[segment_indices[*parent]];
      batch.segments.push_back({.first_row = row,
                                .position = parent_segment.position + parent_segment.row_count,
                                .parent = segment_indices[*parent]});
    }
    batch.tokens.push_back(nodes_[row].token);
    batch.token_types.push_back(nodes_[row].token_type);
    ++batch.segments.back().row_count;
    segment_indices[row] = static_cast<int>(batch.segments.size()) - 1;
  }
  return batch;
}

void BatchBuilder::run(Engine& engine, const YieldCallback& on_yield) const {
  scatter_results(engine.run(build_batch(), requests_, on_yield));
}

void BatchBuilder::scatter_results(const std::vector<Matrix>& results) const {
  for (std::size_t request_index = 0; request_index < pooling_requests_.size(); ++request_index) {
    for (std::size_t pool_index = 0; pool_index < pooling_requests_[request_index].size();
         ++pool_index) {
      const auto values = results[request_index].row(pool_index);
      PoolingRequest* pooling_request = pooling_requests_[request_index][pool_index];
      if (pool_index == 0 || pooling_request != pooling_requests_[request_index][pool_index - 1]) {
        pooling_request->pooled_vector.assign(values.begin(), values.end());
      } else {
        std::ranges::transform(pooling_request->pooled_vector, values,
                               pooling_request->pooled_vector.begin(),
                               [](float maximum, float value) {
                                 return std::isnan(value) ? value : std::max(maximum, value);
                               });
      }
    }
  }
}

void sort_by_tokens(std::span<Sequence*> sequences) {
  if (sequences.empty()) return;
  // Comparisons skip the prefix that all sequences share, such as few-shot examples.
  std::span<const Token> prefix = sequences.front()->tokens;
  for (const Sequence* sequence : sequences) {
    prefix = {prefix.begin(), std::ranges::mismatch(prefix, sequence->tokens).in1};
  }
  std::ranges::sort(sequences, std::ranges::lexicographical_compare, [&](const Sequence* sequence) {
    return std::span(sequence->tokens).subspan(prefix.size());
  });
}

}  // namespace forevec
