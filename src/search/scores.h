#pragma once

#include <cstddef>
#include <span>
#include <vector>

// Mean-centered cosine similarity and hybrid score fusion. See docs/search.md.
namespace forevec::search {

// Accumulates the mean of a collection's vectors. An untrained model's vectors are anisotropic, and
// mean-centered cosines discriminate between them much better.
class CentroidAccumulator {
 public:
  explicit CentroidAccumulator(int dimensions) : sum_(dimensions) {}

  void add(std::span<const float> vector, int weight = 1);

  [[nodiscard]] std::vector<float> get_centroid() const;

 private:
  std::vector<double> sum_;
  double count_ = 0;
};

// Returns the normalized `target` - `origin`, or zeros if they are equal.
std::vector<float> compute_direction(std::span<const float> origin, std::span<const float> target);

// `vectors` must be non-empty and of equal dimension.
std::vector<float> compute_mean_vector(std::span<const std::vector<float>> vectors);

// 0 if either vector is zero.
double compute_cosine(std::span<const float> first, std::span<const float> second);

// Converts one query's scores to z-scores, so that dense and keyword scores can be combined.
struct ZScore {
  double mean = 0;
  double inverse_deviation = 0;

  double operator()(double score) const { return (score - mean) * inverse_deviation; }
};

// The mean and variance of scores.
class ZScoreNormalizer {
 public:
  void add(double score) {
    sum_ += score;
    squared_sum_ += score * score;
    ++count_;
  }
  void merge(const ZScoreNormalizer& other) {
    sum_ += other.sum_;
    squared_sum_ += other.squared_sum_;
    count_ += other.count_;
  }
  [[nodiscard]] ZScore get_z_score() const;

 private:
  double sum_ = 0;
  double squared_sum_ = 0;
  double count_ = 0;
};

// The elementwise weighted mean of two lists' z-scores. `first_weight` is from 0 to 1.
std::vector<double> fuse_scores(std::span<const double> first, std::span<const double> second,
                                double first_weight = 0.5);

}  // namespace forevec::search
