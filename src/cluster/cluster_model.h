#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/matrix.h"

namespace forevec {

// What assigns texts to clusters under one instruction, and what saved clusters store.
struct ClusterModel {
  struct Cluster {
    std::string id;  // See `Group::id`.
    std::string name;
    bool is_mixed = false;
    bool is_non_answer = false;
    int size = 0;  // When it was last saved, without the clusters that are merged into it.
    std::optional<int> merged_into;
  };

  // A subcluster. A merge does not change `cluster`, so that the user can undo it.
  struct Leaf {
    std::string name;  // Empty for a cluster's only leaf, which has the cluster's name.
    int cluster = 0;
  };

  std::string instruction;
  std::vector<Cluster> clusters;
  std::vector<Leaf> leaves;
  // For `blend_halves`. Not set if the vectors are the embedder's.
  std::optional<float> attention_weight;
  std::vector<float> mean;       // Subtracted from each vector.
  Matrix centroids;              // One per leaf: of unit length, or zero for the non-answers.
  float outlier_similarity = 0;  // A text below it for all leaves may form a new cluster.
  float outlier_distance = 0;    // So may a text that is farther from the mean.
  std::map<std::uint64_t, int> leaves_by_text_hash;  // Of all texts that were clustered so far.

  // False until there has been a text other than a non-answer.
  [[nodiscard]] bool is_fitted() const { return !leaves_by_text_hash.empty(); }

  // The cluster that holds the texts of `cluster` after all merges.
  [[nodiscard]] int resolve_merges(int cluster) const {
    while (clusters[cluster].merged_into) cluster = *clusters[cluster].merged_into;
    return cluster;
  }
};

}  // namespace forevec
