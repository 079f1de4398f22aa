#pragma once

#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "cluster/distinctive_words.h"
#include "embed/pipeline.h"
#include "math/linear_algebra.h"

namespace forevec {

// Maps short answers to the probability that the model gives them for a cluster's texts.
using Answers = std::map<std::string, double>;

struct ClusterSample {
  std::vector<std::string_view> texts;
  Words keywords;  // The whole cluster's distinctive words, best first.
};

// Decodes, for each cluster, the answers to `instruction` that are probable for all of its texts.
// Returns no answers if the model has no LM head.
std::vector<Answers> decode_answers(const Pipeline& pipeline, std::string_view instruction,
                                    std::span<const ClusterSample> samples,
                                    const CancellationCheck& check_cancelled);

}  // namespace forevec
