#pragma once

#include <span>

#include "cluster/cluster_model.h"
#include "cluster/corpus.h"
#include "forevec/cluster.h"
#include "math/linear_algebra.h"

namespace forevec {

// Describes the clusters of `model` and each row's membership. `leaves` has each text's leaf. The
// clusters from `saved_cluster_count` on are new, unless that is 0.
Grouping make_grouping(const ClusterModel& model, const Corpus& corpus, std::span<const int> leaves,
                       int saved_cluster_count, const CancellationCheck& check_cancelled);

}  // namespace forevec
