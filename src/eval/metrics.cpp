#include "eval/metrics.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>
#include <utility>

#include "math/vectors.h"

namespace forevec {
namespace {

// Calls `callback` with the indices of each group of equal values, in descending order.
void for_each_tie(std::span<const double> values, const auto& callback) {
  std::vector<int> order(values.size());
  std::ranges::iota(order, 0);
  std::ranges::sort(order, [&](int left, int right) { return values[left] > values[right]; });
  for (std::size_t begin = 0, end = 0; begin < order.size(); begin = end) {
    while (end < order.size() && values[order[end]] == values[order[begin]]) ++end;
    callback(std::span(order).subspan(begin, end - begin));
  }
}

std::vector<double> compute_centered_ranks(std::span<const double> values) {
  std::vector<double> ranks(values.size());
  double start = -0.5 * values.size();
  for_each_tie(values, [&](std::span<const int> tie) {
    for (const int index : tie) ranks[index] = start + 0.5 * tie.size();
    start += tie.size();
  });
  return ranks;
}

double compute_dot_product(const std::vector<double>& left, const std::vector<double>& right) {
  return std::inner_product(left.begin(), left.end(), right.begin(), 0.0);
}

// Marginal and joint label counts.
struct ContingencyTable {
  ContingencyTable(std::span<const int> first_labels, std::span<const int> second_labels) {
    for (std::size_t index = 0; index < first_labels.size(); ++index) {
      ++first_counts[first_labels[index]];
      ++second_counts[second_labels[index]];
      ++joint_counts[{first_labels[index], second_labels[index]}];
    }
  }

  std::map<int, int> first_counts;
  std::map<int, int> second_counts;
  std::map<std::pair<int, int>, int> joint_counts;
};

double compute_entropy(const auto& counts, double total) {
  double sum = 0;
  for (const auto& [label, count] : counts) sum -= count / total * std::log(count / total);
  return sum;
}

}  // namespace

std::optional<double> compute_spearman(std::span<const double> first,
                                       std::span<const double> second) {
  const std::vector<double> left = compute_centered_ranks(first);
  const std::vector<double> right = compute_centered_ranks(second);
  const double norm_product =
      std::sqrt(compute_dot_product(left, left) * compute_dot_product(right, right));
  if (norm_product == 0) return std::nullopt;
  return compute_dot_product(left, right) / norm_product;
}

std::optional<double> compute_average_precision(std::span<const double> scores,
                                                std::span<const double> gold) {
  double retrieved_count = 0;
  double relevant_count = 0;
  double sum = 0;
  for_each_tie(scores, [&](std::span<const int> tie) {
    const double tie_relevant_count =
        std::ranges::count_if(tie, [&](int index) { return gold[index] > 0; });
    retrieved_count += tie.size();
    relevant_count += tie_relevant_count;
    sum += tie_relevant_count * relevant_count / retrieved_count;
  });
  if (relevant_count == 0) return std::nullopt;
  return sum / relevant_count;
}

// The harmonic mean of homogeneity and completeness is the mutual information over the mean
// entropy.
double compute_v_measure(std::span<const int> labels, std::span<const int> clusters) {
  const ContingencyTable counts(labels, clusters);
  const double total = labels.size();
  const double marginal_entropy_sum =
      compute_entropy(counts.first_counts, total) + compute_entropy(counts.second_counts, total);
  if (marginal_entropy_sum == 0) return 1;
  return std::clamp(2 * (marginal_entropy_sum - compute_entropy(counts.joint_counts, total)) /
                        marginal_entropy_sum,
                    0.0, 1.0);
}

std::vector<int> find_aspect_anchors(std::span<const int> first, std::span<const int> second) {
  const ContingencyTable counts(first, second);
  std::vector<int> anchors;
  for (int text_index = 0; text_index < std::ssize(first); ++text_index) {
    const int joint_count = counts.joint_counts.at({first[text_index], second[text_index]});
    if (counts.first_counts.at(first[text_index]) > joint_count &&
        counts.second_counts.at(second[text_index]) > joint_count) {
      anchors.push_back(text_index);
    }
  }
  return anchors;
}

std::vector<double> compute_aspect_accuracies(const Matrix& vectors,
                                              std::span<const int> target_labels,
                                              std::span<const int> other_labels) {
  std::vector<double> accuracies;
  for (const int anchor : find_aspect_anchors(target_labels, other_labels)) {
    std::vector<float> positive_cosines;
    std::vector<float> negative_cosines;
    for (int text_index = 0; text_index < vectors.row_count; ++text_index) {
      const bool has_same_label = target_labels[text_index] == target_labels[anchor];
      if (has_same_label == (other_labels[text_index] == other_labels[anchor])) continue;
      (has_same_label ? positive_cosines : negative_cosines)
          .push_back(dot(vectors.row(anchor), vectors.row(text_index)));
    }
    std::ranges::sort(negative_cosines);
    double correct_count = 0;
    for (const float cosine : positive_cosines)
      correct_count +=
          std::ranges::lower_bound(negative_cosines, cosine) - negative_cosines.begin();
    accuracies.push_back(correct_count / positive_cosines.size() / negative_cosines.size());
  }
  return accuracies;
}

}  // namespace forevec
