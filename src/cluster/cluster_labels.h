#pragma once

#include <span>
#include <string>
#include <vector>

#include "cluster/cluster_model.h"
#include "cluster/corpus.h"
#include "embed/pipeline.h"
#include "math/linear_algebra.h"

namespace forevec {

// Names the clusters of `model` that have no name, and their leaves, and marks the mixed ones. With
// `may_merge`, those with synonymous names are merged. `leaves` has each text's leaf.
void name_new_clusters(ClusterModel& model, const Corpus& corpus, std::span<const int> leaves,
                       bool may_merge, const Pipeline& pipeline,
                       const CancellationCheck& check_cancelled);

}  // namespace forevec
