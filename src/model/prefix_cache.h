#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <memory>
#include <utility>
#include <vector>

#include "model/batch.h"
#include "model/model_config.h"

// Reuses the keys and values of a common prefix across batches. See Batch::cacheable_prefix_length.
// `Storage` is the backend's matrix type.
namespace forevec {

// The keys and values of the first rows of a batch, per layer.
template <class Storage>
struct PrefixCacheEntry {
  struct Layer {
    Storage keys, values;
  };

  PrefixCacheEntry(const Batch& batch, int prefix_length) {
    for (const Segment& segment : batch.segments) {
      const Segment parent = segment.parent ? batch.segments[*segment.parent] : Segment();
      int previous_row = parent.first_row + parent.row_count - 1;
      const int end = std::min(prefix_length, segment.first_row + segment.row_count);
      for (int row = segment.first_row; row < end; ++row) {
        trie_nodes.emplace_back(batch.tokens[row], std::exchange(previous_row, row));
      }
    }
  }

  [[nodiscard]] int token_count() const { return static_cast<int>(trie_nodes.size()); }

  std::vector<std::pair<Token, int>> trie_nodes;  // The cache key: each row's token and parent row.
  std::vector<Layer> layers;
};

// LRU cache of at most 4 KV prefixes. Entries are shared_ptr because a preempted forward pass may
// still reference an evicted entry.
template <class Storage>
class PrefixCache {
 public:
  using Entry = PrefixCacheEntry<Storage>;

  // The first `token_count` rows of `entry`, which is null if there are none.
  struct Match {
    std::shared_ptr<Entry> entry;
    int token_count = 0;
  };

  // `max_element_count` limits the elements of all keys and values.
  PrefixCache(const ModelConfig& config, std::int64_t max_element_count)
      : max_cached_tokens_(static_cast<int>(max_element_count / (2 * config.layer_count()) /
                                            config.get_width(Site::value))) {}

  // The capacity, summed over all entries.
  [[nodiscard]] int max_cached_tokens() const { return max_cached_tokens_; }

  // Returns the entry with at least `depth` layers that has the most leading rows in common with
  // `requested`, preferring an equal trie.
  [[nodiscard]] Match find_longest_match(const Entry& requested, int depth) const {
    Match match;
    for (const auto& entry : entries_) {
      if (std::ssize(entry->layers) < depth) continue;
      if (entry->trie_nodes == requested.trie_nodes) return {entry, entry->token_count()};
      const auto token_count =
          static_cast<int>(std::ranges::mismatch(entry->trie_nodes, requested.trie_nodes).in1 -
                           entry->trie_nodes.begin());
      if (token_count > match.token_count) match = {entry, token_count};
    }
    return match;
  }

  // Adds `entry`, or marks it as most recently used.
  void insert(std::shared_ptr<Entry> entry) {
    constexpr std::size_t max_entry_count = 4;
    std::erase_if(entries_, [&](const auto& cached_entry) {
      return cached_entry->trie_nodes == entry->trie_nodes;
    });
    entries_.push_back(std::move(entry));
    int token_count = 0;
    for (const auto& cached_entry : entries_) token_count += cached_entry->token_count();
    for (; entries_.size() > max_entry_count || token_count > max_cached_tokens_;
         entries_.pop_front()) {
      token_count -= entries_.front()->token_count();
    }
  }

 private:
  int max_cached_tokens_;
  std::deque<std::shared_ptr<Entry>> entries_;
};

// Converts batch row indices to those of a BatchLayout with `cached_token_count`.
inline std::vector<BatchOutputRequest> offset_pooling_indices(
    int cached_token_count, std::vector<BatchOutputRequest> requests) {
  for (BatchOutputRequest& request : requests) {
    for (PoolingIndices& pool : request.pools) {
      for (int& row : pool) row -= cached_token_count;
    }
  }
  return requests;
}

}  // namespace forevec
