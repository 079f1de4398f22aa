#include "cluster/grouping.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <ranges>

#include "math/statistics.h"

namespace forevec {
namespace {

// Fills the fields that Group and Subcluster share, except for the name and the words.
void describe_members(auto& group, ClusterMembers members, const Corpus& corpus) {
  constexpr std::size_t max_example_count = 5;
  group.size = corpus.count_rows(members);
  group.cohesion = corpus.compute_cohesion(members);
  corpus.sort_by_typicality(members);
  members.resize(std::min(members.size(), max_example_count));
  group.examples = gather_values(corpus.distinct.first_rows, members);
}

// Returns each leaf's index among the subclusters of its group.
std::vector<int> add_groups(Grouping& grouping, const ClusterModel& model, const Corpus& corpus,
                            std::span<const int> leaves, int saved_cluster_count) {
  std::vector<ClusterMembers> leaf_members(model.leaves.size());
  for (const auto& [text, leaf] : std::views::enumerate(leaves)) leaf_members[leaf].push_back(text);

  // A cluster's original leaves come first, so that a merge does not renumber them.
  std::vector<std::vector<int>> leaves_by_cluster(model.clusters.size());
  std::vector<ClusterMembers> members(model.clusters.size());
  for (const bool is_merged : {false, true}) {
    for (const auto& [index, leaf] : std::views::enumerate(model.leaves)) {
      if (model.clusters[leaf.cluster].merged_into.has_value() != is_merged) continue;
      leaves_by_cluster[model.resolve_merges(leaf.cluster)].push_back(index);
      members[model.resolve_merges(leaf.cluster)].append_range(leaf_members[index]);
    }
  }

  const std::vector<Words> words = corpus.find_words(members);
  std::vector<int> subclusters_by_leaf(model.leaves.size());
  for (const auto& [number, cluster] : std::views::enumerate(model.clusters)) {
    Group& group = grouping.groups.emplace_back(
        Group{.name = cluster.name,
              .words = words[number],
              .is_mixed = cluster.is_mixed,
              .is_non_answer = cluster.is_non_answer,
              .is_new = saved_cluster_count > 0 && number >= saved_cluster_count,
              .merged_into = cluster.merged_into,
              .id = cluster.id});
    describe_members(group, members[number], corpus);
    if (cluster.is_non_answer) group.cohesion = 1;

    const std::vector<int>& cluster_leaves = leaves_by_cluster[number];
    const std::vector<Words> leaf_words =
        cluster_leaves.size() == 1 ? std::vector<Words>{group.words}
                                   : corpus.find_words(gather_values(leaf_members, cluster_leaves));
    for (const auto& [index, leaf] : std::views::enumerate(cluster_leaves)) {
      const auto& [name, origin] = model.leaves[leaf];
      Subcluster& subcluster = group.subclusters.emplace_back(
          name.empty() ? model.clusters[origin].name : name, leaf_words[index]);
      describe_members(subcluster, leaf_members[leaf], corpus);
      if (model.clusters[origin].is_non_answer) subcluster.cohesion = 1;
      subclusters_by_leaf[leaf] = index;
    }
  }
  for (int number = 0; number < saved_cluster_count; ++number) {
    const int size = model.clusters[number].size;
    grouping.groups[model.resolve_merges(number)].earlier_size += size;
    grouping.earlier_row_count = grouping.earlier_row_count.value_or(0) + size;
  }
  return subclusters_by_leaf;
}

struct Membership {
  float confidence = 1;
  int second_cluster = Grouping::none;
};

// A softmax over the clusters, each scored by the text's similarity to its closest leaf.
Membership compute_membership(const ClusterModel& model, std::span<const float> similarities,
                              int cluster) {
  constexpr float temperature = 0.16F;  // Calibrated on development data.
  std::vector<float> weights(model.clusters.size());
  for (const auto& [leaf, similarity] : std::views::zip(model.leaves, similarities)) {
    if (model.clusters[leaf.cluster].is_non_answer) continue;
    float& weight = weights[model.resolve_merges(leaf.cluster)];
    weight = std::max(weight, std::exp(similarity / temperature));
  }
  const float total = std::ranges::fold_left(weights, 0.0F, std::plus());
  const float cluster_weight = std::exchange(weights[cluster], 0);
  const auto second = std::ranges::max_element(weights);
  return {cluster_weight / total,
          *second > 0 ? static_cast<int>(second - weights.begin()) : Grouping::none};
}

}  // namespace

Grouping make_grouping(const ClusterModel& model, const Corpus& corpus, std::span<const int> leaves,
                       int saved_cluster_count, const CancellationCheck& check_cancelled) {
  Grouping grouping{.instruction = model.instruction};
  const std::vector<int> subclusters_by_leaf =
      add_groups(grouping, model, corpus, leaves, saved_cluster_count);
  const Matrix similarities = compute_similarities(corpus.points, model.centroids, check_cancelled);

  const std::size_t row_count = corpus.distinct.indices_by_row.size();
  grouping.clusters.resize(row_count, Grouping::none);
  grouping.subclusters.resize(row_count, Grouping::none);
  grouping.second_clusters.resize(row_count, Grouping::none);
  grouping.confidences.resize(row_count);
  grouping.answers.resize(row_count);
  for (const auto& [row, text] : std::views::enumerate(corpus.distinct.indices_by_row)) {
    if (text < 0) continue;
    const int origin = model.leaves[leaves[text]].cluster;
    const int cluster = grouping.clusters[row] = model.resolve_merges(origin);
    grouping.subclusters[row] = subclusters_by_leaf[leaves[text]];
    Membership membership;
    if (!model.clusters[origin].is_non_answer) {
      membership = compute_membership(model, similarities.row(text), cluster);
      grouping.answers[row] = corpus.answers[text];
    }
    grouping.confidences[row] = membership.confidence;
    grouping.second_clusters[row] = membership.second_cluster;
  }
  return grouping;
}

}  // namespace forevec
