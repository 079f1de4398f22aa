#include "search/vectors.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <ranges>
#include <utility>

#include "base/digest.h"
#include "base/matrix.h"
#include "search/format.h"
#include "search/parallel.h"
#include "search/scores.h"

namespace forevec::search {
namespace {

constexpr std::size_t blocks_per_batch = 16;

std::size_t compute_checksum(std::span<const Half> vector) {
  return std::hash<std::string>()(compute_digest(std::as_bytes(vector)));
}

}  // namespace

LoadedVectors::LoadedVectors(const BlockStore& blocks, Digests digests, bool is_centered,
                             const LoadedVectors* previous, int thread_count)
    : digests_(std::move(digests)), thread_count_(thread_count) {
  load_blocks(blocks, previous);

  CentroidAccumulator accumulator(blocks.dimensions());
  row_ids_.resize(blocks_.size() * slots_per_block);
  for (std::size_t index = 0; index < blocks_.size(); ++index) {
    if (is_centered) accumulator.add(blocks_[index]->mean, blocks_[index]->used_slot_count);
    std::ranges::copy(blocks_[index]->row_ids, &row_ids_[index * slots_per_block]);
  }
  centroid_ = accumulator.get_centroid();

  // Detects a missing block, which no digest covers.
  Database& database = blocks.get_database();
  if (std::ssize(row_ids_) - std::ranges::count(row_ids_, 0) != count_passages(database)) {
    database.throw_corruption_error();
  }

  // For a unit vector v and centroid c, |v - c|^2 = 1 - 2 dot(v, c) + |c|^2.
  const float squared_norm = dot(centroid_, centroid_);
  inverse_norms_ = transform_products(centroid_, {}, [=](float product, std::size_t) {
    return 1 / std::sqrt(std::max(1 - 2 * product + squared_norm, 1e-4F));
  });
}

void LoadedVectors::load_blocks(const BlockStore& blocks, const LoadedVectors* previous) {
  std::map<std::string_view, std::shared_ptr<const LoadedBlock>> blocks_by_digest;
  for (std::size_t index = 0; previous != nullptr && index < previous->blocks_.size(); ++index) {
    blocks_by_digest.emplace(previous->digests_.at(previous->block_indices_[index]),
                             previous->blocks_[index]);
  }

  std::vector<std::pair<std::size_t, Block>> pending_blocks;
  for (const auto& [block_index, digest] : digests_) {
    if (!blocks_by_digest[digest])
      pending_blocks.emplace_back(blocks_.size(), blocks.read_block(block_index));
    block_indices_.push_back(block_index);
    blocks_.push_back(blocks_by_digest[digest]);
    if (pending_blocks.size() < blocks_per_batch && blocks_.size() < digests_.size()) continue;
    run_in_parallel(thread_count_, pending_blocks.size(), [&](int task) {
      const auto& [index, block] = pending_blocks[task];
      auto loaded_block = std::make_shared<LoadedBlock>(quantize_block(block, blocks.dimensions()));
      for (const auto vector : block.vectors | std::views::chunk(blocks.dimensions())) {
        loaded_block->checksums.push_back(compute_checksum(vector));
      }
      blocks_[index] = std::move(loaded_block);
    });
    pending_blocks.clear();
  }
}

std::int64_t LoadedVectors::get_slot(std::size_t index) const {
  return block_indices_[index / slots_per_block] * slots_per_block + index % slots_per_block;
}

std::vector<float> LoadedVectors::read_vector(const BlockStore& blocks, std::int64_t slot) const {
  const std::vector<Half> vector = blocks.read_unverified_vector(slot);
  const auto block_index = std::ranges::lower_bound(block_indices_, slot / slots_per_block);
  const LoadedBlock& block = *blocks_.at(block_index - block_indices_.begin());
  if (compute_checksum(vector) != block.checksums.at(slot % slots_per_block)) {
    blocks.get_database().throw_corruption_error();
  }
  return {vector.begin(), vector.end()};
}

template <class Transform>
std::vector<float> LoadedVectors::transform_products(std::span<const float> vector,
                                                     const RowFilter& filter,
                                                     const Transform& transform) const {
  const QuantizedQuery query(vector);
  std::vector<float> values(row_ids_.size());
  run_in_parallel(thread_count_, blocks_.size(), [&](int block) {
    const std::size_t first_index = std::size_t{slots_per_block} * block;
    compute_dot_products(*blocks_[block], query, filter, &values[first_index]);
    for (std::size_t index = first_index; index < first_index + slots_per_block; ++index) {
      values[index] = transform(values[index], index);
    }
  });
  return values;
}

std::vector<float> LoadedVectors::compute_cosines(std::span<const float> direction,
                                                  const RowFilter& filter) const {
  const float offset = dot(direction, centroid_);
  return transform_products(direction, filter, [this, offset](float product, std::size_t index) {
    return (product - offset) * inverse_norms_[index];
  });
}

std::vector<std::vector<Candidate>> LoadedVectors::find_nearest(
    std::span<const std::vector<float>> directions, const RowFilter& filter,
    std::size_t count) const {
  const QuantizedQueryBatch batch(directions);
  const std::size_t query_count = directions.size();
  std::vector<float> offsets;
  for (const std::vector<float>& vector : directions) offsets.push_back(dot(vector, centroid_));

  // Each shard of the blocks has its own heaps.
  const std::size_t shard_count = std::clamp<std::size_t>(blocks_.size(), 1, thread_count_);
  std::vector heaps(shard_count, std::vector(query_count, CandidateHeap(count)));
  run_in_parallel(thread_count_, shard_count, [&](int shard) {
    std::vector<float> block_products(slots_per_block * batch.padded_count);
    std::vector<float> thresholds(query_count, -std::numeric_limits<float>::infinity());
    for (std::size_t block = shard; block < blocks_.size(); block += shard_count) {
      scan_batch(*blocks_[block], batch, block_products.data());
      for (std::size_t slot = 0; slot < slots_per_block; ++slot) {
        const std::size_t index = block * slots_per_block + slot;
        if (!filter.allows(row_ids_[index])) continue;
        const float* slot_products = &block_products[slot * batch.padded_count];
        const float inverse_norm = inverse_norms_[index];
        const auto get_cosine = [&](std::size_t query) {
          return (slot_products[query] - offsets[query]) * inverse_norm;
        };
        // This loop is vectorized, and most passages enter no heap.
        int match_count = 0;
        for (std::size_t query = 0; query < query_count; ++query) {
          match_count += get_cosine(query) >= thresholds[query];
        }
        for (std::size_t query = 0; match_count > 0 && query < query_count; ++query) {
          if (get_cosine(query) < thresholds[query]) continue;
          heaps[shard][query].push({get_cosine(query), row_ids_[index], index});
          thresholds[query] = static_cast<float>(heaps[shard][query].get_threshold());
        }
      }
    }
  });

  std::vector<std::vector<Candidate>> nearest;
  for (std::size_t query = 0; query < query_count; ++query) {
    CandidateHeap merged(count);
    for (std::vector<CandidateHeap>& shard_heaps : heaps) {
      for (const Candidate& candidate : std::move(shard_heaps[query]).extract_sorted()) {
        merged.push(candidate);
      }
    }
    nearest.push_back(std::move(merged).extract_sorted());
  }
  return nearest;
}

std::shared_ptr<const LoadedVectors> VectorCache::get(const BlockStore& blocks,
                                                      const std::string& revision,
                                                      bool is_centered) {
  const std::scoped_lock lock(mutex_);
  auto& [cached_revision, cached_vectors] = vectors_by_aspect_[blocks.aspect_id()];
  if (cached_vectors && cached_revision == revision) return cached_vectors;
  LoadedVectors::Digests digests = blocks.list_digests();
  // The file may have been replaced by another index.
  if (cached_vectors && std::cmp_not_equal(cached_vectors->centroid().size(), blocks.dimensions()))
    cached_vectors.reset();
  if (!cached_vectors || cached_vectors->digests() != digests) {
    cached_vectors = std::make_shared<LoadedVectors>(blocks, std::move(digests), is_centered,
                                                     cached_vectors.get(), thread_count_);
  }
  cached_revision = revision;
  return cached_vectors;
}

}  // namespace forevec::search
