#pragma once

#include <cmath>
#include <cstddef>
#include <random>
#include <span>
#include <vector>

namespace forevec::test {

class RandomGenerator {
 public:
  explicit RandomGenerator(unsigned seed) : random_(seed) {}

  std::vector<float> sample_normal(std::size_t count, float mean = 0, float deviation = 1) {
    std::vector<float> values(count);
    std::normal_distribution<float> distribution(mean, deviation);
    for (float& value : values) value = distribution(random_);
    return values;
  }

  std::vector<int> sample_integers(std::size_t count, int min_value, int max_value) {
    std::vector<int> values(count);
    std::uniform_int_distribution<int> distribution(min_value, max_value);
    for (int& value : values) value = distribution(random_);
    return values;
  }

 private:
  std::mt19937 random_;
};

inline double dot(std::span<const float> a, std::span<const float> b) {
  double sum = 0;
  for (std::size_t i = 0; i < a.size(); ++i) sum += double{a[i]} * b[i];
  return sum;
}

inline double cosine(std::span<const float> a, std::span<const float> b) {
  return dot(a, b) / std::sqrt(dot(a, a) * dot(b, b));
}

}  // namespace forevec::test
