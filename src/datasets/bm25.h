#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "datasets/relevance.h"
#include "search/keywords.h"

namespace forevec {

// In-memory BM25 search using the index's keyword search implementation.
class Bm25 {
 public:
  void add_document(int document_index, std::string_view text);

  // Returns the documents that contain any term of `query`, unordered. `query` has no operators. If
  // `candidates` is set, only those documents are returned.
  std::vector<Hit> search(std::string_view query,
                          const std::optional<std::vector<int>>& candidates = std::nullopt);

 private:
  std::vector<int> documents_;              // Document index by slot.
  search::KeywordIndex::BlockList blocks_;  // Completed blocks.
  search::KeywordBlockBuilder last_block_;
  std::optional<search::KeywordIndex> index_;  // Reset by `add_document`.
};

}  // namespace forevec
