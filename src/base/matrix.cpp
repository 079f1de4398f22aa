#include "base/matrix.h"

#include <array>
#include <numeric>

namespace forevec {

// Separate partial sums let the compiler vectorize without changing the result.
float dot(std::span<const float> a, std::span<const float> b) {
  std::array<float, 16> partial_sums{};
  std::size_t index = 0;
  for (; index + partial_sums.size() <= a.size(); index += partial_sums.size()) {
    for (std::size_t lane = 0; lane < partial_sums.size(); ++lane)
      partial_sums[lane] += a[index + lane] * b[index + lane];
  }
  for (; index < a.size(); ++index) partial_sums[0] += a[index] * b[index];
  return std::accumulate(partial_sums.begin(), partial_sums.end(), 0.0F);
}

}  // namespace forevec
