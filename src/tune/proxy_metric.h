#pragma once

#include <array>
#include <span>
#include <string>
#include <vector>

#include "base/matrix.h"
#include "eval/task.h"

namespace forevec {

// A fast ranking metric on a task's fitting split, for scoring thousands of recipes. The task's
// real metric may need k-means or a classifier and is used only on the held-out split.
class ProxyMetric {
 public:
  // `task` must outlive this object.
  explicit ProxyMetric(const Task& task);

  // Number of leading task rows that the metric reads.
  [[nodiscard]] int row_count() const { return task_.fitting_row_count; }

  [[nodiscard]] std::string metric_name() const { return is_graded_ ? "spearman" : "map"; }

  // The pairs of all comparisons, concatenated.
  [[nodiscard]] const std::vector<std::array<int, 2>>& pairs() const { return pairs_; }
  [[nodiscard]] const std::vector<Comparison>& comparisons() const { return task_.comparisons; }

  // Returns one cosine per pair. `vectors` need not be normalized; a zero vector gives 0.
  [[nodiscard]] std::vector<double> compute_cosines(const Matrix& vectors) const;

  [[nodiscard]] double compute_score(std::span<const double> cosines) const;
  [[nodiscard]] double compute_score(const Matrix& vectors) const {
    return compute_score(compute_cosines(vectors));
  }

 private:
  const Task& task_;
  bool is_graded_;
  std::vector<std::array<int, 2>> pairs_;
};

}  // namespace forevec
