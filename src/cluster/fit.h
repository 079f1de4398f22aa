#pragma once

#include <vector>

#include "cluster/cluster_model.h"
#include "cluster/corpus.h"
#include "forevec/cluster.h"
#include "math/linear_algebra.h"

namespace forevec {

// Centers the points of `corpus`, and returns each text's leaf. Texts that fit no cluster of
// `model` form new ones, which are appended without a name. The texts that are not in
// `answering_texts`, which is ascending, go to the cluster of non-answers.
std::vector<int> fit_model(ClusterModel& model, Corpus& corpus,
                           const ClusterMembers& answering_texts, const ClusterOptions& options,
                           const CancellationCheck& check_cancelled);

}  // namespace forevec
