#include "search/scores.h"

#include <algorithm>
#include <cmath>
#include <functional>

#include "base/matrix.h"

namespace forevec::search {
namespace {

// Shrinks the centroid toward the origin by this many zero vectors, because the mean of a few
// vectors would nearly coincide with them.
constexpr double prior_count = 2;

ZScore compute_z_score(std::span<const double> scores) {
  ZScoreNormalizer normalizer;
  for (const double score : scores) normalizer.add(score);
  return normalizer.get_z_score();
}

}  // namespace

void CentroidAccumulator::add(std::span<const float> vector, int weight) {
  for (std::size_t index = 0; index < sum_.size(); ++index)
    sum_[index] += double{vector[index]} * weight;
  count_ += weight;
}

std::vector<float> CentroidAccumulator::get_centroid() const {
  std::vector<float> centroid;
  for (const double sum : sum_)
    centroid.push_back(static_cast<float>(sum / (count_ + prior_count)));
  return centroid;
}

std::vector<float> compute_direction(std::span<const float> origin, std::span<const float> target) {
  std::vector<float> difference(target.size());
  std::ranges::transform(target, origin, difference.begin(), std::minus());
  const float norm = std::max(std::sqrt(dot(difference, difference)), 1e-20F);
  for (float& value : difference) value /= norm;
  return difference;
}

std::vector<float> compute_mean_vector(std::span<const std::vector<float>> vectors) {
  std::vector<float> mean(vectors.front().size());
  for (const std::vector<float>& vector : vectors) {
    std::ranges::transform(mean, vector, mean.begin(), std::plus());
  }
  for (float& value : mean) value /= static_cast<float>(vectors.size());
  return mean;
}

double compute_cosine(std::span<const float> first, std::span<const float> second) {
  const double norms = std::sqrt(double{dot(first, first)} * dot(second, second));
  return norms > 0 ? std::clamp(dot(first, second) / norms, -1.0, 1.0) : 0;
}

// Returns 0 if the scores differ only by rounding error.
ZScore ZScoreNormalizer::get_z_score() const {
  const double mean = sum_ / count_;
  const double variance = squared_sum_ / count_ - mean * mean;
  return variance > 1e-8 * mean * mean ? ZScore{mean, 1 / std::sqrt(variance)} : ZScore{};
}

std::vector<double> fuse_scores(std::span<const double> first, std::span<const double> second,
                                double first_weight) {
  const ZScore first_z_score = compute_z_score(first);
  const ZScore second_z_score = compute_z_score(second);
  std::vector<double> fused_scores;
  for (std::size_t index = 0; index < first.size(); ++index) {
    fused_scores.push_back(
        std::lerp(second_z_score(second[index]), first_z_score(first[index]), first_weight));
  }
  return fused_scores;
}

}  // namespace forevec::search
