#pragma once

#include <span>
#include <string>
#include <vector>

#include "cluster/answer_frequencies.h"
#include "cluster/beam_search.h"
#include "cluster/distinctive_words.h"

namespace forevec {

// Phrases are decoded from at most this many texts of a cluster.
constexpr std::size_t max_decoded_text_count = 8;

// What a cluster's name is chosen from and checked against.
struct NameEvidence {
  std::vector<Words> member_words;  // For a sample of members, the words of its answers and text.
  std::vector<AnswerFrequency> answers;  // See `rank_answers`.
  Words distinctive_words;
  Answers phrases;  // See `decode_answers`.
  float cohesion = 0;
};

struct NameCandidate {
  std::string name;
  Words words;  // Its lower-case words, without function words.
  double score = 0;
};

struct ClusterName {
  std::string name;
  bool is_mixed = false;
  std::vector<NameCandidate> candidates;  // Best first. Empty for a mixed cluster.
};

// Returns a name for each cluster that differs from the others and from `reserved_names`.
std::vector<ClusterName> choose_names(std::span<const NameEvidence> clusters,
                                      const std::vector<std::string>& reserved_names = {});

// The Bhattacharyya coefficient of the candidates' normalized scores: near 1 for synonymous
// clusters, and 0 if either has no candidate.
double compute_name_overlap(const ClusterName& first, const ClusterName& second);

}  // namespace forevec
