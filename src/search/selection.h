#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <limits>
#include <optional>
#include <tuple>
#include <utility>
#include <vector>

namespace forevec::search {

// Whether each row id is selected. Ids beyond its size are not.
using RowMask = std::vector<std::uint8_t>;

// Both masks come from `make_row_mask`. An unset `mask` selects every row.
inline void intersect_masks(std::optional<RowMask>& mask, RowMask other) {
  if (mask) std::ranges::transform(*mask, other, other.begin(), std::bit_and());
  mask = std::move(other);
}

// The rows that a search may return.
struct RowFilter {
  std::optional<RowMask> mask;
  std::int64_t excluded_row_id = 0;

  [[nodiscard]] bool allows(std::int64_t row_id) const {
    if (row_id <= 0 || row_id == excluded_row_id) return false;
    return !mask || (row_id < std::ssize(*mask) && (*mask)[row_id] != 0);
  }
};

struct Candidate {
  double score = 0;
  std::int64_t row_id = 0;
  std::size_t index = 0;  // Of its passage, in `LoadedVectors` and `KeywordIndex`.

  // The best candidate sorts first. Ties are ordered by row id.
  bool operator<(const Candidate& other) const {
    return std::tie(other.score, row_id, index) < std::tie(score, other.row_id, other.index);
  }
};

// Keeps the best `capacity` candidates, which is at least 1.
class CandidateHeap {
 public:
  explicit CandidateHeap(std::size_t capacity) : capacity_(capacity) {}

  // A candidate with a lower score need not be pushed.
  [[nodiscard]] double get_threshold() const { return threshold_; }

  void push(const Candidate& candidate) {
    if (heap_.size() == capacity_) {
      if (!(candidate < heap_.front())) return;
      std::ranges::pop_heap(heap_, std::less());
      heap_.pop_back();
    }
    heap_.push_back(candidate);
    std::ranges::push_heap(heap_, std::less());
    if (heap_.size() == capacity_) threshold_ = heap_.front().score;
  }

  // Best first.
  [[nodiscard]] std::vector<Candidate> extract_sorted() && {
    std::ranges::sort_heap(heap_, std::less());
    return std::move(heap_);
  }

 private:
  std::size_t capacity_;
  double threshold_ = -std::numeric_limits<double>::infinity();
  std::vector<Candidate> heap_;
};

}  // namespace forevec::search
