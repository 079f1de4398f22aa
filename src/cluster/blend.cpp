#include "cluster/blend.h"

#include <algorithm>
#include <cmath>

#include "math/linear_algebra.h"
#include "math/vectors.h"

namespace forevec {

float choose_attention_weight(const Matrix& vectors, const ClusterMembers& texts) {
  // Chosen on development data. Between the two alignments, the fraction rises from 0.
  constexpr float min_alignment = 0.55F;
  constexpr float max_alignment = 0.8F;
  constexpr float max_variance_fraction = 0.85F;
  constexpr std::size_t max_sample_size = 500;

  if (texts.empty()) return 0;
  const Matrix sample = gather_rows(vectors, subsample(texts, max_sample_size));
  const auto [alignment, distribution_norm, attention_norm] =
      compute_kernel_alignment(blend_halves(sample, 0), blend_halves(sample, 1));
  if (alignment <= min_alignment) return 0;
  const float variance_fraction =
      max_variance_fraction *
      std::min((alignment - min_alignment) / (max_alignment - min_alignment), 1.0F);
  const float attention_scale = std::sqrt(variance_fraction) / attention_norm;
  const float distribution_scale = std::sqrt(1 - variance_fraction) / distribution_norm;
  return attention_scale / (attention_scale + distribution_scale);
}

Matrix blend_halves(const Matrix& vectors, float attention_weight) {
  Matrix result = Matrix::zeros(vectors.row_count, vectors.column_count / 2);
  for (int row = 0; row < result.row_count; ++row) {
    std::ranges::transform(vectors.row(row).first(result.column_count),
                           vectors.row(row).last(result.column_count), result.row(row).begin(),
                           [&](float distribution, float attention) {
                             return distribution + (attention_weight * (attention - distribution));
                           });
  }
  return result;
}

}  // namespace forevec
