#include "tune/proxy_metric.h"

#include <cmath>

#include "base/fail.h"
#include "eval/metrics.h"

namespace forevec {

ProxyMetric::ProxyMetric(const Task& task) : task_(task), is_graded_(task.kind == "similarity") {
  for (const Comparison& comparison : task.comparisons) {
    pairs_.insert(pairs_.end(), comparison.pairs.begin(), comparison.pairs.end());
  }
  if (pairs_.empty()) {
    fail("{} has too few positive or negative pairs to tune on", task.path.string());
  }
}

std::vector<double> ProxyMetric::compute_cosines(const Matrix& vectors) const {
  std::vector<double> norms(vectors.row_count);
  for (int row = 0; row < vectors.row_count; ++row) {
    norms[row] = std::sqrt(dot(vectors.row(row), vectors.row(row)));
  }
  std::vector<double> cosines;
  for (const auto& [left_row, right_row] : pairs_) {
    const double norm_product = norms[left_row] * norms[right_row];
    const double dot_product =
        left_row == right_row ? norm_product : dot(vectors.row(left_row), vectors.row(right_row));
    cosines.push_back(norm_product > 0 ? dot_product / norm_product : 0);
  }
  return cosines;
}

double ProxyMetric::compute_score(std::span<const double> cosines) const {
  const auto metric_function = is_graded_ ? compute_spearman : compute_average_precision;
  double sum = 0;
  for (const Comparison& comparison : task_.comparisons) {
    sum += metric_function(cosines.first(comparison.gold.size()), comparison.gold).value_or(0);
    cosines = cosines.subspan(comparison.gold.size());
  }
  return sum / static_cast<double>(task_.comparisons.size());
}

}  // namespace forevec
