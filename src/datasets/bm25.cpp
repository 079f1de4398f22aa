#include "datasets/bm25.h"

#include <unordered_set>
#include <utility>

namespace forevec {

void Bm25::add_document(int document_index, std::string_view text) {
  const auto slot = static_cast<int>(documents_.size() % search::slots_per_block);
  documents_.push_back(document_index);
  last_block_.put(slot, std::ssize(documents_), {}, search::extract_terms(text));
  if (slot + 1 == search::slots_per_block) {
    blocks_.push_back(std::make_shared<search::KeywordBlock>(last_block_.build()));
    last_block_ = search::KeywordBlockBuilder();
  }
  index_.reset();
}

std::vector<Hit> Bm25::search(std::string_view query,
                              const std::optional<std::vector<int>>& candidates) {
  if (!index_) {
    search::KeywordIndex::BlockList blocks = blocks_;
    blocks.push_back(std::make_shared<search::KeywordBlock>(last_block_.build()));
    index_.emplace(std::move(blocks), std::ssize(documents_), 1);
  }
  const std::vector<double> scores =
      index_->compute_scores(search::extract_query_terms(query), search::Granularity::row);
  std::unordered_set<int> candidate_set;
  if (candidates) candidate_set.insert_range(*candidates);
  std::vector<Hit> hits;
  for (std::size_t slot = 0; slot < documents_.size(); ++slot) {
    if (scores[slot] > 0 && (!candidates || candidate_set.contains(documents_[slot]))) {
      hits.push_back({documents_[slot], scores[slot]});
    }
  }
  return hits;
}

}  // namespace forevec
