#pragma once

#include <optional>
#include <vector>

#include "cluster/corpus.h"
#include "math/linear_algebra.h"

namespace forevec {

// The subclusters of each cluster. None is empty.
using Tree = std::vector<std::vector<ClusterMembers>>;

// Makes synonymous clusters the subclusters of one cluster.
void merge_synonymous_clusters(Tree& tree, const Corpus& corpus);

// Clusters `texts`, of which there must be at least one and at most a few thousand. Nothing is
// merged if `cluster_count` is given.
Tree build_tree(const Corpus& corpus, const ClusterMembers& texts, std::optional<int> cluster_count,
                const CancellationCheck& check_cancelled);

}  // namespace forevec
