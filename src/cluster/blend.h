#pragma once

#include "base/matrix.h"
#include "cluster/corpus.h"

// Combines the two halves of the vectors of `split_answer_readouts`. The attention output separates
// the answers to an open instruction better than the distribution does. Under a closed one, such as
// "For or against?", it may show only the topic. So its weight follows their agreement.
namespace forevec {

// Returns the weight of the second half, from 0 to 1, for the rows `texts` of `vectors`.
float choose_attention_weight(const Matrix& vectors, const ClusterMembers& texts);

// Returns the weighted sum of each row's halves.
Matrix blend_halves(const Matrix& vectors, float attention_weight);

}  // namespace forevec
