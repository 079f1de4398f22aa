#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <vector>

#include "search/blocks.h"
#include "search/scan.h"
#include "search/selection.h"

namespace forevec::search {

// An in-memory snapshot of one aspect's vectors. A vector's index equals its slot unless earlier
// blocks are missing.
class LoadedVectors {
 public:
  using Digests = std::map<std::int64_t, std::string>;

  // Reuses the unchanged blocks of `previous`, which may be null, and reads the others. Unless
  // `is_centered`, the centroid is the origin.
  LoadedVectors(const BlockStore& blocks, Digests digests, bool is_centered,
                const LoadedVectors* previous, int thread_count);

  [[nodiscard]] const Digests& digests() const { return digests_; }
  [[nodiscard]] std::span<const float> centroid() const { return centroid_; }

  // The row id at each index, or 0 for a free slot.
  [[nodiscard]] std::span<const std::int64_t> row_ids() const { return row_ids_; }
  [[nodiscard]] std::span<const std::int64_t> get_block_indices() const { return block_indices_; }
  [[nodiscard]] std::int64_t get_slot(std::size_t index) const;

  // Returns the approximate cosine between the unit vector `direction` and each mean-centered
  // vector. The value is unspecified at an index that `filter` excludes.
  [[nodiscard]] std::vector<float> compute_cosines(std::span<const float> direction,
                                                   const RowFilter& filter) const;

  // For each direction, the `count` allowed passages with the highest of those cosines, best first.
  [[nodiscard]] std::vector<std::vector<Candidate>> find_nearest(
      std::span<const std::vector<float>> directions, const RowFilter& filter,
      std::size_t count) const;

  // Reads a stored vector in full precision. Throws if its checksum differs from that at load time.
  [[nodiscard]] std::vector<float> read_vector(const BlockStore& blocks, std::int64_t slot) const;

 private:
  // With a checksum for each slot, one vector can be verified without reading its whole block.
  struct LoadedBlock : QuantizedBlock {
    std::vector<std::size_t> checksums;
  };

  void load_blocks(const BlockStore& blocks, const LoadedVectors* previous);
  // Returns `transform(dot product with vector, index)` at each index.
  template <class Transform>
  [[nodiscard]] std::vector<float> transform_products(std::span<const float> vector,
                                                      const RowFilter& filter,
                                                      const Transform& transform) const;

  Digests digests_;
  int thread_count_;
  std::vector<std::int64_t> block_indices_;
  std::vector<std::shared_ptr<const LoadedBlock>> blocks_;
  std::vector<std::int64_t> row_ids_;
  std::vector<float> centroid_;
  std::vector<float> inverse_norms_;  // 1 / norm of each mean-centered vector.
};

// Caches the vectors of the searched aspects. Thread-safe.
class VectorCache {
 public:
  explicit VectorCache(int thread_count) : thread_count_(thread_count) {}

  // The vectors as the caller's transaction sees them. `revision` is from `read_revision`.
  std::shared_ptr<const LoadedVectors> get(const BlockStore& blocks, const std::string& revision,
                                           bool is_centered);

 private:
  struct Entry {
    std::string revision;
    std::shared_ptr<const LoadedVectors> vectors;
  };

  int thread_count_;
  std::mutex mutex_;
  std::map<std::int64_t, Entry> vectors_by_aspect_;
};

}  // namespace forevec::search
