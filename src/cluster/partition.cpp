#include "cluster/partition.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <ranges>

#include "cluster/dendrogram.h"

namespace forevec {
namespace {

constexpr double infinity = std::numeric_limits<double>::infinity();

// Lloyd's algorithm, from the given clusters.
std::vector<int> refine_clusters(const Matrix& points, std::vector<int> clusters,
                                 const CancellationCheck& check_cancelled) {
  constexpr int max_iteration_count = 30;
  const int cluster_count = std::ranges::max(clusters) + 1;
  for (int iteration = 0; iteration < max_iteration_count; ++iteration) {
    const std::vector<Neighbor> nearest_centroids = find_nearest_neighbors(
        points, compute_centroids(points, clusters, cluster_count), 1, check_cancelled);
    if (std::ranges::equal(clusters, nearest_centroids, {}, {}, &Neighbor::index)) break;
    std::ranges::transform(nearest_centroids, clusters.begin(), &Neighbor::index);
  }
  return clusters;
}

// Moves each point toward the mean of its nearest neighbors. That removes much of the noise within
// a cluster, which otherwise lowers the silhouette of fine cuts.
Matrix smooth_points(const Matrix& points, const CancellationCheck& check_cancelled) {
  constexpr float neighbor_weight = 2;  // In total, relative to the point's.
  const int neighbor_count = std::min(7, points.row_count / 12);
  // The first neighbor is the point, or an equal one.
  const std::vector<Neighbor> neighbors =
      find_nearest_neighbors(points, points, neighbor_count + 1, check_cancelled);
  Matrix smoothed = points;
  for (const auto& [point, nearest] :
       neighbors | std::views::chunk(neighbor_count + 1) | std::views::enumerate) {
    for (const Neighbor& neighbor : std::views::drop(nearest, 1)) {
      for (auto [sum, value] : std::views::zip(smoothed.row(point), points.row(neighbor.index))) {
        sum += neighbor_weight / neighbor_count * value;
      }
    }
    normalize(smoothed.row(point));
  }
  return smoothed;
}

// The cut with the best silhouette, plus a bonus for each doubling up to 24 clusters. Without
// well-separated clusters, the silhouette is nearly constant and highest at 2.
std::vector<int> choose_cut(const Matrix& points, const Matrix& distances,
                            const Dendrogram& dendrogram, int max_count,
                            const CancellationCheck& check_cancelled) {
  struct Cut {
    double silhouette;
    int cluster_count;
    std::vector<int> clusters;
  };
  std::vector<Cut> cuts;
  for (int cluster_count = 2; cluster_count <= max_count;
       cluster_count += std::max(1, cluster_count / 7)) {
    std::vector<int> clusters =
        refine_clusters(points, dendrogram.cut(cluster_count), check_cancelled);
    cuts.push_back({compute_silhouette(distances, clusters), cluster_count, std::move(clusters)});
  }
  if (cuts.empty()) return std::vector<int>(points.row_count);
  const auto score_cut = [](const Cut& cut) {
    constexpr double doubling_bonus = 0.02;
    return cut.silhouette + (doubling_bonus * std::log2(std::min(cut.cluster_count, 24)));
  };
  return std::ranges::max(cuts, {}, score_cut).clusters;
}

}  // namespace

double compute_silhouette(const Matrix& distances, std::span<const int> clusters) {
  std::vector<int> sizes(std::ranges::max(clusters) + 1);
  for (const int cluster : clusters) ++sizes[cluster];

  double total = 0;
  for (int point = 0; point < distances.row_count; ++point) {
    std::vector<double> sums(sizes.size());
    for (int other_index = 0; const float distance : distances.row(point)) {
      sums[clusters[other_index++]] += distance;
    }
    const std::size_t point_cluster = clusters[point];
    double inter_distance = infinity;
    for (std::size_t other_index = 0; other_index < sizes.size(); ++other_index) {
      if (other_index != point_cluster && sizes[other_index] > 0)
        inter_distance = std::min(inter_distance, sums[other_index] / sizes[other_index]);
    }
    if (sizes[point_cluster] == 1 || inter_distance == infinity || inter_distance == 0) continue;
    const double intra_distance = sums[point_cluster] / (sizes[point_cluster] - 1);
    total += (inter_distance - intra_distance) / std::max(inter_distance, intra_distance);
  }
  return total / distances.row_count;
}

std::vector<std::vector<int>> cluster_points(const Matrix& points, std::optional<int> cluster_count,
                                             const CancellationCheck& check_cancelled) {
  constexpr int dimensions = 64;
  Random random;
  Matrix reduced = center_and_reduce(points, dimensions, random);
  if (!cluster_count) reduced = smooth_points(reduced, check_cancelled);
  const Matrix distances = compute_pairwise_distances(reduced);
  const Dendrogram dendrogram(distances, check_cancelled);
  const int max_count = std::min({50.0, 1.5 * std::sqrt(points.row_count), points.row_count / 2.0});
  const std::vector<int> clusters =
      cluster_count ? refine_clusters(reduced, dendrogram.cut(*cluster_count), check_cancelled)
                    : choose_cut(reduced, distances, dendrogram, max_count, check_cancelled);

  std::vector<std::vector<int>> members(std::ranges::max(clusters) + 1);
  for (int point = 0; point < points.row_count; ++point) members[clusters[point]].push_back(point);
  std::erase(members, std::vector<int>());
  return members;
}

}  // namespace forevec
