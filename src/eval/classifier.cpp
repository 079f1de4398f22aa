#include "eval/classifier.h"

#include <algorithm>
#include <cmath>
#include <deque>
#include <ranges>
#include <utility>

#include "backends/cpu/dense.h"
#include "math/eigen.h"

namespace forevec {
namespace {

using Eigen::VectorXf;

// Returns the points minus `mean`, with a last row that the intercept multiplies. The intercept has
// no penalty, so neither `mean` nor that constant changes the predictions, only the conditioning.
Columns make_features(const Matrix& points, const VectorXf& mean) {
  Columns features = Columns::Constant(points.column_count + 1, points.row_count, 0.25F);
  features.topRows(points.column_count) = view_as_columns(points).colwise() - mean;
  return features;
}

// Views each column of a matrix as a row.
MatrixView view_as_rows(const auto& columns) {
  return {columns.data(), static_cast<int>(columns.cols()), static_cast<int>(columns.rows())};
}

// Calls `visit(first_point, block, logits)` for blocks of points, so that memory does not grow with
// points x classes.
void visit_logits(const Columns& weights, const Columns& features, const auto& visit) {
  constexpr Eigen::Index block_size = 512;
  for (Eigen::Index first_point = 0; first_point < features.cols(); first_point += block_size) {
    const MatrixView block = view_as_rows(
        features.middleCols(first_point, std::min(block_size, features.cols() - first_point)));
    Columns logits = Columns::Zero(weights.cols(), block.row_count);
    cpu::accumulate_matmul(1, block, view_as_rows(weights).transposed(), logits.data());
    visit(first_point, block, logits);
  }
}

// The gradient of the penalized log loss. The last row of `weights` is the intercept.
Columns compute_gradient(const Columns& weights, const Columns& features,
                         std::span<const int> labels) {
  // For two labels scikit-learn fits one vector, the difference of these two.
  Columns gradient = (weights.cols() == 2 ? 2.0F : 1.0F) * weights;
  gradient.bottomRows(1).setZero();
  visit_logits(weights, features, [&](Eigen::Index first_point, MatrixView block, Columns& logits) {
    for (int point = 0; point < logits.cols(); ++point) {
      auto column = logits.col(point).array();
      column = (column - column.maxCoeff()).exp();
      column /= column.sum();
      column[labels[first_point + point]] -= 1;
    }
    cpu::accumulate_matmul(1, view_as_rows(logits).transposed(), block, gradient.data());
  });
  return gradient;
}

float compute_inner_product(const Columns& left, const Columns& right) {
  return left.cwiseProduct(right).sum();
}

// One L-BFGS update.
struct Correction {
  Columns step;
  Columns gradient_change;
  float curvature = 0;  // Inner product of `step` and `gradient_change`.
};

// L-BFGS's two-loop recursion: the negative gradient times the approximate inverse Hessian.
Columns compute_direction(const Columns& gradient, const std::deque<Correction>& history) {
  Columns direction = -gradient;
  if (history.empty()) return direction;
  std::vector<float> coefficients;
  for (const auto& [step, gradient_change, curvature] : std::views::reverse(history)) {
    coefficients.push_back(compute_inner_product(step, direction) / curvature);
    direction -= coefficients.back() * gradient_change;
  }
  direction *= history.back().curvature / history.back().gradient_change.squaredNorm();
  for (const auto& [step, gradient_change, curvature] : history) {
    direction +=
        (coefficients.back() - (compute_inner_product(gradient_change, direction) / curvature)) *
        step;
    coefficients.pop_back();
  }
  return direction;
}

// L-BFGS, since a fixed step size would have to shrink with the number of classes. The line search
// tests the slope (Hager and Zhang's approximate Wolfe condition), because near the minimum the
// loss changes by less than its f32 rounding error.
Columns fit_softmax(const Columns& features, std::span<const int> labels) {
  constexpr int max_evaluations = 300;
  constexpr std::size_t history_size = 6;
  const int class_count = std::ranges::max(labels) + 1;
  const float tolerance = 1e-5F * std::sqrt(static_cast<float>(labels.size()));

  Columns weights = Columns::Zero(features.rows(), class_count);
  Columns gradient = compute_gradient(weights, features, labels);
  Columns step = -gradient;
  std::deque<Correction> history;
  for (int evaluation_count = 0; evaluation_count < max_evaluations && gradient.norm() > tolerance;
       ++evaluation_count) {
    Columns next_gradient = compute_gradient(weights + step, features, labels);
    const float slope = compute_inner_product(gradient, step);
    const float next_slope = compute_inner_product(next_gradient, step);
    if (next_slope > -0.8F * slope) {
      step *= slope / (slope - next_slope);  // The secant method's minimum.
      continue;
    }
    weights += step;
    if (next_slope > slope) {
      history.push_back({std::move(step), next_gradient - gradient, next_slope - slope});
    }
    if (history.size() > history_size) history.pop_front();
    gradient = std::move(next_gradient);
    step = compute_direction(gradient, history);
  }
  return weights;
}

}  // namespace

std::vector<int> classify(const Matrix& train, std::span<const int> labels, const Matrix& test) {
  const VectorXf mean = view_as_columns(train).rowwise().mean();
  const Columns weights = fit_softmax(make_features(train, mean), labels);
  std::vector<int> predictions(test.row_count);
  visit_logits(weights, make_features(test, mean),
               [&](Eigen::Index first_point, MatrixView, const Columns& logits) {
                 for (int point = 0; point < logits.cols(); ++point) {
                   logits.col(point).maxCoeff(&predictions[first_point + point]);
                 }
               });
  return predictions;
}

}  // namespace forevec
