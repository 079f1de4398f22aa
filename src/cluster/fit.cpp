#include "cluster/fit.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <ranges>
#include <utility>

#include "base/digest.h"
#include "base/fail.h"
#include "cluster/tree.h"
#include "embed/embedding_cache.h"
#include "math/statistics.h"

namespace forevec {
namespace {

constexpr int unassigned = -1;

// Returns whether each point is farther from the mean than `model.outlier_distance`.
std::vector<bool> center_points(ClusterModel& model, Matrix& points, const ClusterMembers& texts) {
  const bool is_first_fit = !model.is_fitted();
  if (is_first_fit) {
    std::vector<int> is_included(points.row_count);
    for (const int text : texts) is_included[text] = 1;
    const Matrix means = compute_centroids(points, is_included, 2);
    model.mean.assign_range(means.row(1));
    model.centroids.column_count = points.column_count;
  }
  if (std::cmp_not_equal(model.mean.size(), points.column_count)) {
    fail("the saved clusters have {} dimensions, but their embedder gives {}", model.mean.size(),
         points.column_count);
  }
  std::vector<float> distances;
  for (int index = 0; index < points.row_count; ++index) {
    const std::span<float> point = points.row(index);
    std::ranges::transform(point, model.mean, point.begin(), std::minus());
    distances.push_back(std::sqrt(dot(point, point)));
    normalize(point);
  }
  if (is_first_fit && !texts.empty()) {
    std::vector<float> sorted = gather_values(distances, texts);
    std::ranges::sort(sorted);
    model.outlier_distance = 1.05F * sorted[sorted.size() * 95 / 100];
  }
  std::vector<bool> is_distant;
  for (const float distance : distances) is_distant.push_back(distance > model.outlier_distance);
  return is_distant;
}

// For each point, the closest leaf that is not for non-answers.
struct ClosestLeaves {
  std::vector<int> leaves;
  std::vector<float> similarities;

  ClosestLeaves(const ClusterModel& model, const Matrix& points,
                const CancellationCheck& check_cancelled)
      : leaves(points.row_count, unassigned), similarities(points.row_count, -2) {
    const Matrix leaf_similarities = compute_similarities(points, model.centroids, check_cancelled);
    for (int point = 0; point < points.row_count; ++point) {
      for (const auto& [leaf, similarity] : std::views::enumerate(leaf_similarities.row(point))) {
        if (model.clusters[model.leaves[leaf].cluster].is_non_answer) continue;
        if (similarity <= similarities[point]) continue;
        leaves[point] = leaf;
        similarities[point] = similarity;
      }
    }
  }
};

void append_cluster(ClusterModel& model, const std::vector<std::vector<float>>& centroids) {
  const std::string id = compute_digest(std::as_bytes(std::span(centroids[0]))).substr(0, 8);
  for (const std::vector<float>& centroid : centroids) {
    model.leaves.push_back({.cluster = static_cast<int>(model.clusters.size())});
    model.centroids.values.append_range(centroid);
    ++model.centroids.row_count;
  }
  model.clusters.push_back({.id = id + std::to_string(model.clusters.size())});
}

// Whether the cohesion of `members` exceeds their mean similarity to the closest saved leaves. The
// margin is wider for a small cluster, whose cohesion may be high by chance.
bool is_novel(const Corpus& corpus, const ClusterMembers& members, const ClosestLeaves& saved,
              float outlier_similarity) {
  const auto count = static_cast<float>(members.size());
  float similarity = 0;
  for (const int member : members) similarity += saved.similarities[member] / count;
  if (count < 3) return similarity < 0.5F * outlier_similarity;
  return similarity < 0.75F * count / (count + 3) * corpus.compute_cohesion(members);
}

// The lower quartile of the similarity between a text and the centroid of the rest of its leaf.
float compute_outlier_similarity(const Corpus& corpus, const Tree& tree) {
  std::vector<float> similarities;
  for (const ClusterMembers& members : std::views::join(tree)) {
    for (const int member : members) {
      ClusterMembers others = subsample(members, 100);
      std::erase(others, member);
      similarities.push_back(dot(corpus.points.row(member), corpus.compute_centroid(others)));
    }
  }
  std::ranges::sort(similarities);
  return similarities[similarities.size() / 4];
}

// Appends the clusters of `tree` that are closest to any of `texts`, the largest first.
void append_tree(ClusterModel& model, const Corpus& corpus, const Tree& tree,
                 const ClusterMembers& texts, const CancellationCheck& check_cancelled) {
  ClusterModel candidate_model{.clusters = model.clusters, .leaves = model.leaves};
  candidate_model.centroids = model.centroids;
  for (const std::vector<ClusterMembers>& subclusters : tree) {
    std::vector<std::vector<float>> centroids;
    for (const ClusterMembers& members : subclusters)
      centroids.push_back(corpus.compute_centroid(members));
    append_cluster(candidate_model, centroids);
  }
  const ClosestLeaves closest(candidate_model, corpus.points, check_cancelled);
  std::vector<int> row_counts(candidate_model.leaves.size());
  for (const int text : texts) row_counts[closest.leaves[text]] += corpus.distinct.row_counts[text];

  std::vector<std::vector<int>> leaves_by_cluster(candidate_model.clusters.size());
  for (int leaf = model.leaves.size(); leaf < std::ssize(candidate_model.leaves); ++leaf) {
    if (row_counts[leaf] > 0)
      leaves_by_cluster[candidate_model.leaves[leaf].cluster].push_back(leaf);
  }
  std::erase(leaves_by_cluster, std::vector<int>());
  std::ranges::stable_sort(leaves_by_cluster, std::greater(), [&](const std::vector<int>& leaves) {
    return std::ranges::fold_left(gather_values(row_counts, leaves), 0, std::plus());
  });
  for (std::vector<int>& leaves : leaves_by_cluster) {
    std::ranges::stable_sort(leaves, std::greater(), [&](int leaf) { return row_counts[leaf]; });
    std::vector<std::vector<float>> centroids;
    for (const int leaf : leaves)
      centroids.emplace_back(std::from_range, candidate_model.centroids.row(leaf));
    append_cluster(model, centroids);
  }
}

void add_clusters(ClusterModel& model, const Corpus& corpus, const ClusterMembers& texts,
                  const std::vector<bool>& is_distant, const ClusterOptions& options,
                  const CancellationCheck& check_cancelled) {
  constexpr std::size_t max_sample_size = 4000;
  const ClosestLeaves saved(model, corpus.points, check_cancelled);
  const bool is_first_fit = !model.is_fitted();
  // Texts of an unseen kind can lie in the direction of a saved leaf, but far beyond it. Some of
  // any input are that distant, so it counts only if a fifth of the texts are.
  const auto count_distant = [&](const ClusterMembers& members) {
    return std::ranges::count_if(members, [&](int text) { return is_distant[text]; });
  };
  const bool has_shifted = count_distant(texts) > std::max(4L, std::ssize(texts) / 5L);
  ClusterMembers candidates = texts;
  std::erase_if(candidates, [&](int text) {
    return !is_first_fit && !(has_shifted && is_distant[text]) &&
           saved.similarities[text] >= model.outlier_similarity;
  });
  if (candidates.empty()) return;

  const ClusterMembers sample = Random(options.seed).sample(std::move(candidates), max_sample_size);
  Tree tree = build_tree(corpus, sample, options.groups, check_cancelled);
  if (is_first_fit) {
    model.outlier_similarity = compute_outlier_similarity(corpus, tree);
  } else {
    std::erase_if(tree, [&](const std::vector<ClusterMembers>& subclusters) {
      const ClusterMembers members(std::from_range, std::views::join(subclusters));
      if (has_shifted && members.size() > 2 && 2 * count_distant(members) > std::ssize(members)) {
        return false;
      }
      return !is_novel(corpus, members, saved, model.outlier_similarity);
    });
  }
  append_tree(model, corpus, tree, texts, check_cancelled);
}

// Adds the cluster of non-answers if the model has none.
int get_non_answer_leaf(ClusterModel& model) {
  for (const auto& [index, leaf] : std::views::enumerate(model.leaves)) {
    if (model.clusters[leaf.cluster].is_non_answer) return index;
  }
  append_cluster(model, {std::vector<float>(model.centroids.column_count)});
  model.clusters.back().name = "no answer";
  model.clusters.back().is_non_answer = true;
  return std::ssize(model.leaves) - 1;
}

}  // namespace

std::vector<int> fit_model(ClusterModel& model, Corpus& corpus,
                           const ClusterMembers& answering_texts, const ClusterOptions& options,
                           const CancellationCheck& check_cancelled) {
  const std::vector<bool> is_distant = center_points(model, corpus.points, answering_texts);
  const std::vector hashes(std::from_range,
                           std::views::transform(corpus.distinct.texts, hash_text));
  ClusterMembers unseen_texts = answering_texts;
  std::erase_if(unseen_texts,
                [&](int text) { return model.leaves_by_text_hash.contains(hashes[text]); });
  add_clusters(model, corpus, unseen_texts, is_distant, options, check_cancelled);

  const ClosestLeaves closest(model, corpus.points, check_cancelled);
  for (const int text : unseen_texts)
    model.leaves_by_text_hash[hashes[text]] = closest.leaves[text];
  std::vector<int> leaves;
  for (const std::uint64_t hash : hashes) {
    const auto entry = model.leaves_by_text_hash.find(hash);
    leaves.push_back(entry == model.leaves_by_text_hash.end() ? get_non_answer_leaf(model)
                                                              : entry->second);
  }
  return leaves;
}

}  // namespace forevec
