#pragma once

#include <optional>
#include <span>
#include <vector>

#include "model/engine.h"
#include "runtime/tokenized_input.h"

namespace forevec {

// Packs sequences into one batch. They may belong to different recipes of the same model.
class BatchBuilder {
 public:
  // With `shares_prefixes`, sequences with a common prefix share its rows.
  BatchBuilder(int token_budget, bool shares_prefixes)
      : token_budget_(token_budget), shares_prefixes_(shares_prefixes) {}

  // Adds `sequence`, which must remain valid until `run`, or returns false if it does not fit. The
  // first sequence always fits. Only new rows count, and a sequence with at least half of its rows
  // already present may grow the batch to twice the larger of `token_budget` and its length.
  bool try_add(Sequence& sequence);

  // Adds `prefixes` that later batches will reuse, up to `max_row_count` rows, which do not count
  // against `token_budget`. Call it before `try_add`.
  void add_prefixes(std::span<const std::vector<Token>> prefixes, int max_row_count);

  [[nodiscard]] int row_count() const { return static_cast<int>(nodes_.size()); }
  [[nodiscard]] bool empty() const { return nodes_.empty(); }

  // The arguments that `run` passes to the engine. Each request's `pools` are in insertion order.
  [[nodiscard]] Batch build_batch() const;
  [[nodiscard]] const std::vector<BatchOutputRequest>& requests() const { return requests_; }

  // Runs the batch and sets `pooled_vector` in every PoolingRequest.
  void run(Engine& engine, const YieldCallback& on_yield) const;

  // Sets `pooled_vector` in every PoolingRequest from the results of `Engine::submit`.
  void scatter_results(const std::vector<Matrix>& results) const;

 private:
  // Each node is one batch row. Children are a linked list, so that a row needs no allocation.
  struct TrieNode {
    Token token = 0;
    std::optional<int> parent, last_child, previous_sibling;
    std::uint8_t token_type = 0;
  };

  [[nodiscard]] std::vector<int> find_prefix_path(std::span<const Token> tokens) const;
  void extend_path(std::vector<int>& path, std::span<const Token> tokens);
  void add_pooling_request(PoolingRequest& pooling_request, const std::vector<int>& path);

  int token_budget_;
  bool shares_prefixes_;
  int cacheable_prefix_length_ = 0;
  int prefix_row_count_ = 0;
  std::vector<TrieNode> nodes_;
  std::optional<int> last_root_;
  std::vector<BatchOutputRequest> requests_;
  // Indexed by entry of `requests_`, then by pool.
  std::vector<std::vector<PoolingRequest*>> pooling_requests_;
};

// Sorts `sequences` lexicographically, so that those with a common prefix are adjacent.
void sort_by_tokens(std::span<Sequence*> sequences);

}  // namespace forevec
