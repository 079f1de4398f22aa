#include "cluster/dendrogram.h"

#include <algorithm>
#include <numeric>

namespace forevec {

// The nearest-neighbour chain algorithm, with the Lance-Williams update of squared distances.
Dendrogram::Dendrogram(Matrix distances, const CancellationCheck& check_cancelled)
    : point_count_(distances.row_count) {
  Matrix& costs = distances;
  for (float& value : costs.values) value *= value;
  std::vector<float> sizes(point_count_, 1);
  std::vector<int> active(point_count_);
  std::ranges::iota(active, 0);

  std::vector<int> chain;
  while (active.size() > 1) {
    if (chain.empty()) chain.push_back(active[0]);
    const int last = chain.back();
    const int previous = chain.size() > 1 ? chain.end()[-2] : -1;
    const std::span<float> row = costs.row(last);
    int closest = previous;  // It wins ties, so that the chain ends.
    for (const int other : active) {
      if (other != last && (closest < 0 || row[other] < row[closest])) closest = other;
    }
    if (closest != previous) {
      chain.push_back(closest);
      continue;
    }

    const float cost = row[previous];
    merges_.push_back({last, previous, cost});
    chain.resize(chain.size() - 2);
    std::erase(active, previous);
    for (const int other : active) {
      if (other == last) continue;
      row[other] =
          ((sizes[last] + sizes[other]) * row[other] +
           (sizes[previous] + sizes[other]) * costs.row(previous)[other] - sizes[other] * cost) /
          (sizes[last] + sizes[previous] + sizes[other]);
      costs.row(other)[last] = row[other];
    }
    sizes[last] += sizes[previous];
    if (merges_.size() % 256 == 0) check_cancelled();
  }
  std::ranges::stable_sort(merges_, {}, &Merge::cost);
}

std::vector<int> Dendrogram::cut(int cluster_count) const {
  constexpr float rounding_error = 1e-5F;
  std::vector<int> parents(point_count_);
  std::ranges::iota(parents, 0);
  const auto find_root = [&](int point) {
    for (; parents[point] != point; point = parents[point])
      parents[point] = parents[parents[point]];
    return point;
  };
  for (int remaining = point_count_; const auto& [first, second, cost] : merges_) {
    if (remaining-- <= cluster_count && cost > rounding_error) break;
    parents[find_root(first)] = find_root(second);
  }

  std::vector<int> clusters_by_root(point_count_, -1);
  std::vector<int> clusters;
  for (int point = 0, next_cluster = 0; point < point_count_; ++point) {
    int& cluster = clusters_by_root[find_root(point)];
    if (cluster < 0) cluster = next_cluster++;
    clusters.push_back(cluster);
  }
  return clusters;
}

}  // namespace forevec
