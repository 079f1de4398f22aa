#include "dedupe/representatives.h"

#include <algorithm>
#include <bit>
#include <numeric>
#include <ranges>
#include <span>
#include <utility>

#include "backends/cpu/dense.h"
#include "math/random.h"
#include "math/vectors.h"

namespace forevec {
namespace {

constexpr int max_exact_rows = 4096;
constexpr int max_leaf_rows = 256;

// Adjacency lists. Each tree adds at most one edge per row, however many duplicates it has.
using Graph = std::vector<std::vector<int>>;

struct Search {
  const Matrix& vectors;
  float threshold;
  const PairFilter& is_allowed;
};

// Exact leader clustering of `rows`, which links each duplicate to its most similar leader.
void link_duplicates(const Search& search, std::span<int> rows, Graph& graph) {
  std::ranges::sort(rows);
  const Matrix vectors = gather_rows(search.vectors, rows);
  const MatrixView view{vectors.values.data(), vectors.row_count, vectors.column_count};
  Matrix similarities = Matrix::zeros(vectors.row_count, vectors.row_count);
  cpu::accumulate_matmul(1, view, view.transposed(), similarities.values.data());

  std::vector<int> leaders;
  for (int index = 0; index < vectors.row_count; ++index) {
    const std::span similarity = similarities.row(index);
    int best = -1;
    for (const int leader : leaders) {
      const bool is_better = similarity[leader] >= search.threshold &&
                             (best < 0 || similarity[leader] > similarity[best]);
      if (is_better && search.is_allowed(rows[leader], rows[index])) best = leader;
    }
    if (best < 0) {
      leaders.push_back(index);
    } else {
      graph[rows[index]].push_back(rows[best]);
      graph[rows[best]].push_back(rows[index]);
    }
  }
}

// A random projection tree: splits `rows` at their median along the difference of two of them.
void search_tree(const Search& search, std::span<int> rows, Random& random, Graph& graph) {
  if (rows.size() <= max_leaf_rows) return link_duplicates(search, rows, graph);

  std::vector<float> direction(std::from_range,
                               search.vectors.row(rows[random.next_index(rows.size())]));
  std::ranges::transform(direction, search.vectors.row(rows[random.next_index(rows.size())]),
                         direction.begin(), std::minus());
  std::vector<std::pair<float, int>> projections;
  for (const int row : rows) projections.emplace_back(dot(direction, search.vectors.row(row)), row);
  std::ranges::sort(projections);
  std::ranges::copy(std::views::values(projections), rows.begin());
  search_tree(search, rows.first(rows.size() / 2), random, graph);
  search_tree(search, rows.subspan(rows.size() / 2), random, graph);
}

Graph find_candidates(const Search& search, const Progress& progress) {
  const int row_count = search.vectors.row_count;
  Graph graph(row_count);
  std::vector<int> rows(row_count);
  std::ranges::iota(rows, 0);
  if (row_count <= max_exact_rows) {
    if (row_count > 1) link_duplicates(search, rows, graph);
    return graph;
  }
  // Each level may separate a pair, so deeper trees need more repetitions.
  const int tree_count = 2 * std::bit_width(static_cast<unsigned>(row_count / max_leaf_rows));
  Random random;
  for (int tree = 0; tree < tree_count; ++tree) {
    search_tree(search, rows, random, graph);
    if (progress) progress("Comparing", tree + 1, tree_count);
  }
  return graph;
}

}  // namespace

std::vector<int> assign_representatives(const Matrix& vectors, float threshold,
                                        const PairFilter& is_allowed, const Progress& progress) {
  constexpr int unassigned = -1;
  const Graph graph = find_candidates({vectors, threshold, is_allowed}, progress);
  std::vector<int> representatives(vectors.row_count, unassigned);
  // A large group spans many leaves, so the traversal continues through each new member. Every
  // member is compared with the representative itself, so similarity is not made transitive.
  for (int leader = 0; leader < vectors.row_count; ++leader) {
    if (representatives[leader] != unassigned) continue;
    representatives[leader] = leader;
    for (std::vector<int> stack{leader}; !stack.empty();) {
      const int member = stack.back();
      stack.pop_back();
      for (const int row : graph[member]) {
        if (representatives[row] == unassigned &&
            dot(vectors.row(leader), vectors.row(row)) >= threshold && is_allowed(leader, row)) {
          representatives[row] = leader;
          stack.push_back(row);
        }
      }
    }
  }
  return representatives;
}

}  // namespace forevec
