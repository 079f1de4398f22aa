#pragma once

#include <vector>

#include "math/linear_algebra.h"

namespace forevec {

// Agglomerative clustering with Ward's linkage, in quadratic time and memory.
class Dendrogram {
 public:
  // `distances` are the Euclidean distances between all points.
  Dendrogram(Matrix distances, const CancellationCheck& check_cancelled);

  // Each point's cluster, below `cluster_count`. Equal points are never separated, so there may be
  // fewer clusters.
  [[nodiscard]] std::vector<int> cut(int cluster_count) const;

 private:
  struct Merge {
    int first = 0;  // A point of each of the two clusters.
    int second = 0;
    float cost = 0;
  };

  int point_count_;
  std::vector<Merge> merges_;  // By ascending cost.
};

}  // namespace forevec
