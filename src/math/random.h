#pragma once

#include <cstddef>
#include <random>
#include <utility>
#include <vector>

namespace forevec {

// Deterministic generator. Unlike the standard distributions, its output is the same with every
// compiler.
class Random {
 public:
  Random() = default;
  explicit Random(int seed) : engine_(seed) {}

  int next_index(std::size_t bound) { return static_cast<int>(engine_() % bound); }

  // Returns a value in [0, 1).
  double next_uniform() { return static_cast<double>(engine_() >> 11) * 0x1p-53; }

  // Samples at most `count` of `values` without replacement, preserving their order.
  template <class Value>
  std::vector<Value> sample(std::vector<Value> values, std::size_t count) {
    std::vector<Value> sampled_values;
    for (std::size_t index = 0; index < values.size(); ++index) {
      if (std::cmp_less(next_index(values.size() - index), count - sampled_values.size())) {
        sampled_values.push_back(std::move(values[index]));
      }
    }
    return sampled_values;
  }

  template <class Value>
  void shuffle(std::vector<Value>& values) {
    for (std::size_t end = values.size(); end > 1; --end) {
      std::swap(values[end - 1], values[next_index(end)]);
    }
  }

 private:
  std::mt19937_64 engine_;
};

}  // namespace forevec
