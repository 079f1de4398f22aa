#pragma once

#include <vector>

#include "base/matrix.h"

namespace forevec {

// Exact principal component analysis. The returned matrices have one row per output and expect
// mean-centered input. `strength` 1 gives the components equal variance; 0 leaves them unscaled.
class Pca {
 public:
  // Fits the first `row_count` rows of `vectors`, skipping all-zero rows.
  Pca(const Matrix& vectors, int row_count);

  [[nodiscard]] const std::vector<float>& mean_vector() const { return mean_vector_; }

  // Number of components with nonzero variance.
  [[nodiscard]] int component_count() const { return components_.row_count; }

  // Returns the fraction of the variance in the first `top_k` components.
  [[nodiscard]] double get_explained_variance(int top_k) const;

  // Projects onto the first `top_k` components.
  [[nodiscard]] Matrix make_projection(int top_k, double strength) const;

  // Scales the first `top_k` components toward the variance of the last of them. Other directions
  // are unchanged, because the sample is too small to estimate their variance.
  [[nodiscard]] Matrix make_whitening(int top_k, double strength) const;

 private:
  [[nodiscard]] float get_component_scale(int component, int top_k, double strength) const;

  std::vector<float> mean_vector_;
  Matrix components_;              // One unit vector per row.
  std::vector<double> variances_;  // In descending order.
};

}  // namespace forevec
