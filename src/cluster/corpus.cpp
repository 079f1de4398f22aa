#include "cluster/corpus.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <ranges>
#include <unordered_map>

#include "math/linear_algebra.h"

namespace forevec {
namespace {

std::vector<float> sum_rows(const Matrix& points, const ClusterMembers& members) {
  std::vector<float> sum(points.column_count);
  for (const int member : members) {
    std::ranges::transform(sum, points.row(member), sum.begin(), std::plus());
  }
  return sum;
}

}  // namespace

DistinctTexts::DistinctTexts(std::span<const std::string> rows) : indices_by_row(rows.size(), -1) {
  std::unordered_map<std::string_view, int> indices;
  for (const auto& [row, text] : std::views::enumerate(rows)) {
    if (text.find_first_not_of(" \t\r\n") == std::string::npos) continue;
    const auto [entry, is_new] = indices.try_emplace(text, texts.size());
    if (is_new) {
      texts.push_back(text);
      first_rows.push_back(row);
      row_counts.push_back(0);
    }
    indices_by_row[row] = entry->second;
    ++row_counts[entry->second];
  }
}

int Corpus::count_rows(const ClusterMembers& members) const {
  int row_count = 0;
  for (const int member : members) row_count += distinct.row_counts[member];
  return row_count;
}

std::vector<float> Corpus::compute_centroid(const ClusterMembers& members) const {
  std::vector<float> centroid = sum_rows(points, members);
  normalize(centroid);
  return centroid;
}

float Corpus::compute_cohesion(const ClusterMembers& members) const {
  const auto count = static_cast<float>(members.size());
  if (count < 2) return count;
  const std::vector<float> sum = sum_rows(points, members);
  return std::sqrt(std::clamp((dot(sum, sum) - count) / (count * (count - 1)), 0.0F, 1.0F));
}

void Corpus::sort_by_typicality(ClusterMembers& members) const {
  const std::vector<float> centroid = compute_centroid(members);
  std::vector<std::pair<float, int>> ranking;
  for (const int member : members) ranking.emplace_back(-dot(points.row(member), centroid), member);
  std::ranges::sort(ranking);
  members.assign_range(std::views::values(ranking));
}

std::vector<Words> Corpus::find_words(std::span<const ClusterMembers> clusters) const {
  constexpr std::size_t max_text_count = 1000;
  TextsByCluster texts;
  for (const ClusterMembers& members : clusters) {
    texts.emplace_back();
    for (const int member : subsample(members, max_text_count)) {
      texts.back().emplace_back(distinct.texts[member]);
    }
  }
  return find_distinctive_words(texts);
}

ClusterMembers subsample(const ClusterMembers& members, std::size_t max_count) {
  return {std::from_range, std::views::stride(members, 1 + (members.size() / (max_count + 1)))};
}

}  // namespace forevec
