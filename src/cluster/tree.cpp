#include "cluster/tree.h"

#include <algorithm>
#include <ranges>

#include "cluster/answer_frequencies.h"
#include "cluster/partition.h"
#include "math/statistics.h"
#include "math/vectors.h"

namespace forevec {
namespace {

struct SubclusterSummary {
  std::vector<float> centroid;
  std::vector<AnswerFrequency> answers;
};

// The cosine between the centroids if the clusters are synonymous, or else 0. That needs a
// high cosine, or a moderate one and a high overlap of the answers.
float score_merge(const SubclusterSummary& first, const SubclusterSummary& second) {
  const float cosine = dot(first.centroid, second.centroid);
  if (cosine < 0.3F) return 0;
  double overlap = 0;
  for (const AnswerFrequency& answer : first.answers) {
    overlap += std::min(answer.frequency, find_frequency(second.answers, answer.key));
  }
  return cosine >= 0.6F || overlap >= 0.65 ? cosine : 0;
}

// Complete linkage over the subclusters, so that a chain of merges cannot join unrelated ones.
float score_linkage(const std::vector<SubclusterSummary>& first,
                    const std::vector<SubclusterSummary>& second) {
  float score = 1;
  for (const SubclusterSummary& summary : first) {
    for (const SubclusterSummary& other : second)
      score = std::min(score, score_merge(summary, other));
  }
  return score;
}

// Spherical k-means in all dimensions, so that each text is closest to the centroid of its
// subcluster. That is the rule by which texts are assigned later.
void refine_subclusters(std::vector<ClusterMembers>& subclusters, const Corpus& corpus,
                        const ClusterMembers& texts, const Matrix& points,
                        const CancellationCheck& check_cancelled) {
  constexpr int max_iteration_count = 10;
  for (int iteration = 0; iteration < max_iteration_count; ++iteration) {
    Matrix centroids{static_cast<int>(subclusters.size()), points.column_count};
    for (const ClusterMembers& members : subclusters)
      centroids.values.append_range(corpus.compute_centroid(members));
    const Matrix similarities = compute_similarities(points, centroids, check_cancelled);
    std::vector<ClusterMembers> refined(subclusters.size());
    for (const auto& [index, text] : std::views::enumerate(texts)) {
      const std::span<const float> row = similarities.row(index);
      refined[std::ranges::max_element(row) - row.begin()].push_back(text);
    }
    std::erase(refined, ClusterMembers());
    if (refined == subclusters) return;
    subclusters = std::move(refined);
  }
}

}  // namespace

void merge_synonymous_clusters(Tree& tree, const Corpus& corpus) {
  std::vector<std::vector<SubclusterSummary>> summaries;
  for (const std::vector<ClusterMembers>& subclusters : tree) {
    summaries.emplace_back();
    for (const ClusterMembers& members : subclusters) {
      summaries.back().push_back({corpus.compute_centroid(members), rank_answers(corpus, members)});
    }
  }
  while (true) {
    float best_score = 0;
    std::pair<int, int> best_pair;
    for (int source = 0; source < std::ssize(tree); ++source) {
      for (int target = 0; target < source; ++target) {
        const float score = score_linkage(summaries[target], summaries[source]);
        if (score <= best_score) continue;
        best_score = score;
        best_pair = {source, target};
      }
    }
    if (best_score == 0) return;
    const auto [source, target] = best_pair;
    tree[target].append_range(tree[source]);
    summaries[target].append_range(summaries[source]);
    tree.erase(tree.begin() + source);
    summaries.erase(summaries.begin() + source);
  }
}

Tree build_tree(const Corpus& corpus, const ClusterMembers& texts, std::optional<int> cluster_count,
                const CancellationCheck& check_cancelled) {
  const Matrix points = gather_rows(corpus.points, texts);
  std::vector<ClusterMembers> subclusters = cluster_points(points, cluster_count, check_cancelled);
  for (ClusterMembers& members : subclusters) members = gather_values(texts, members);
  refine_subclusters(subclusters, corpus, texts, points, check_cancelled);
  Tree tree;
  for (const ClusterMembers& members : subclusters) tree.push_back({members});
  if (!cluster_count) merge_synonymous_clusters(tree, corpus);
  return tree;
}

}  // namespace forevec
