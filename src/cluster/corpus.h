#pragma once

#include <span>
#include <string>
#include <vector>

#include "base/matrix.h"
#include "cluster/distinctive_words.h"
#include "forevec/embedder.h"

namespace forevec {

// The non-empty texts of the rows, each once: duplicates would bias centroids and examples.
struct DistinctTexts {
  std::vector<std::string> texts;
  std::vector<int> first_rows;
  std::vector<int> row_counts;
  std::vector<int> indices_by_row;  // -1 for an empty text.

  explicit DistinctTexts(std::span<const std::string> rows);
};

// Indices of distinct texts.
using ClusterMembers = std::vector<int>;

// The distinct texts under one instruction.
struct Corpus {
  const DistinctTexts& distinct;
  Matrix points;  // Centered, and of unit length or zero.
  std::vector<std::vector<AnswerWord>> answers;

  [[nodiscard]] int count_rows(const ClusterMembers& members) const;

  // The sum of the points, scaled to unit length unless it is zero.
  [[nodiscard]] std::vector<float> compute_centroid(const ClusterMembers& members) const;

  // The root of the mean cosine between two members. It estimates their mean cosine to the centroid
  // without the bias of a small sample. 1 for a single member.
  [[nodiscard]] float compute_cohesion(const ClusterMembers& members) const;

  // Sorts the members by descending similarity to their centroid.
  void sort_by_typicality(ClusterMembers& members) const;

  // The distinctive words of each of `clusters` against the others.
  [[nodiscard]] std::vector<Words> find_words(std::span<const ClusterMembers> clusters) const;
};

// At most `max_count` of the members, at a constant stride.
ClusterMembers subsample(const ClusterMembers& members, std::size_t max_count);

}  // namespace forevec
