#include "classify/linear_model.h"

#include <Eigen/Cholesky>
#include <algorithm>
#include <array>
#include <cmath>
#include <functional>
#include <numeric>
#include <utility>

// The logits are a weighted sum of two scores: the cosine to each label's text, and a ridge
// regression on the examples. Vectors are columns. The constants were chosen on development data.
namespace forevec {
namespace {

using Eigen::MatrixXf;
using Eigen::VectorXf;
using ConstColumns = Eigen::Ref<const MatrixXf>;

// Times 1 + log(label count), because the best of more wrong labels scores higher.
constexpr float label_text_scale = 2.75F;
// Without examples, the center is between the label texts and the background texts.
constexpr float background_weight = 0.35F;

// One value for the regression and one for the label texts.
using ScoreWeights = std::array<float, 2>;

// The squared norm of each part becomes its weight, unless it is zero.
void center_and_normalize(std::span<float> vector, std::span<const float> center,
                          std::span<const float> part_weights) {
  std::ranges::transform(vector, center, vector.begin(), std::minus());
  const std::size_t part_size = vector.size() / part_weights.size();
  for (const float weight : part_weights) {
    const std::span part = std::exchange(vector, vector.subspan(part_size)).first(part_size);
    const float scale = std::sqrt(weight) / std::max(std::sqrt(dot(part, part)), 1e-12F);
    for (float& value : part) value *= scale;
  }
}

MatrixXf center_and_normalize(MatrixXf vectors, const VectorXf& center,
                              std::span<const float> part_weights) {
  for (auto column : vectors.colwise()) {
    center_and_normalize(std::span(column.data(), column.size()),
                         std::span(center.data(), center.size()), part_weights);
  }
  return vectors;
}

// Zero for a label without vectors.
MatrixXf compute_label_means(const ConstColumns& vectors, std::span<const int> labels,
                             int label_count) {
  MatrixXf means = MatrixXf::Zero(vectors.rows(), label_count);
  std::vector<int> counts(label_count);
  for (int index = 0; const int label : labels) {
    means.col(label) += (vectors.col(index++) - means.col(label)) / ++counts[label];
  }
  return means;
}

struct Regression {
  MatrixXf weights;
  VectorXf biases;
  MatrixXf leave_one_out_scores;  // Labels x examples.
};

// Ridge regression on one-hot `targets`, with a penalty of 1 and an intercept.
Regression fit_ridge(MatrixXf features, const MatrixXf& targets) {
  const VectorXf mean = features.rowwise().mean();
  features.colwise() -= mean;
  // (F F' + I)^-1 F equals F (F' F + I)^-1, so the smaller system is solved.
  const bool is_dual = features.cols() < features.rows();
  const MatrixXf factor = is_dual ? MatrixXf(features.transpose()) : features;
  MatrixXf gram = MatrixXf::Identity(factor.rows(), factor.rows());
  gram.noalias() += factor * factor.transpose();
  MatrixXf solution = gram.llt().solve(factor);
  if (is_dual) solution.transposeInPlace();

  const MatrixXf weights = solution * targets.transpose();
  const VectorXf target_mean = targets.rowwise().mean();
  MatrixXf scores = weights.transpose() * features;
  for (int index = 0; index < scores.cols(); ++index) {
    const float leverage = solution.col(index).dot(features.col(index)) + (1.0F / scores.cols());
    const VectorXf residual = targets.col(index) - scores.col(index) - target_mean;
    scores.col(index) = targets.col(index) - residual / (1 - leverage);
  }
  const MatrixXf mean_scores = weights.transpose() * MatrixXf(mean);
  return {weights, target_mean - mean_scores, scores};
}

// The non-negative weights with the highest posterior, given held-out `scores` and a normal prior.
// Columns with a negative label are ignored. It uses Newton's method on one weight at a time.
ScoreWeights calibrate_weights(const std::array<MatrixXf, 2>& scores, std::span<const int> labels,
                               const ScoreWeights& prior) {
  const ScoreWeights prior_deviations{0.3F * prior[0], 0.3F};
  ScoreWeights weights = prior;
  for (int iteration = 0; iteration < 100; ++iteration) {
    const int component = iteration % 2;
    const float deviation = prior_deviations[component];
    double curvature = 1 / (deviation * deviation);
    double gradient = curvature * (weights[component] - prior[component]);
    for (int index = 0; index < std::ssize(labels); ++index) {
      if (labels[index] < 0) continue;
      VectorXf probabilities =
          weights[0] * scores[0].col(index) + weights[1] * scores[1].col(index);
      probabilities = (probabilities.array() - probabilities.maxCoeff()).exp();
      probabilities /= probabilities.sum();
      const VectorXf score = scores[component].col(index);
      const float expected = probabilities.dot(score);
      gradient += expected - score[labels[index]];
      curvature += probabilities.dot(score.cwiseAbs2()) - (expected * expected);
    }
    const float step = std::clamp<float>(gradient / curvature, -deviation, deviation);
    weights[component] = std::max(weights[component] - step, 0.0F);
  }
  return weights;
}

LinearModel make_model(const ClassifierPlan::State& plan, const VectorXf& center,
                       const MatrixXf& weights, const VectorXf& biases) {
  return {plan.part_weights,
          {center.begin(), center.end()},
          {static_cast<int>(weights.cols()),
           static_cast<int>(weights.rows()),
           {weights.data(), weights.data() + weights.size()}},
          {biases.begin(), biases.end()}};
}

}  // namespace

std::vector<double> LinearModel::compute_probabilities(std::span<const float> vector) const {
  std::vector features(std::from_range, vector);
  center_and_normalize(features, center, part_weights);
  std::vector<double> values;
  for (int label = 0; label < weights.row_count; ++label) {
    values.push_back(dot(weights.row(label), features) + biases[label]);
  }
  const double max_logit = std::ranges::max(values);
  for (double& value : values) value = std::exp(value - max_logit);
  const double sum = std::reduce(values.begin(), values.end());
  for (double& value : values) value /= sum;
  return values;
}

LinearModel fit_linear_model(const ClassifierPlan::State& plan, MatrixView reference_vectors) {
  const Eigen::Map<const MatrixXf> vectors(reference_vectors.values, reference_vectors.column_count,
                                           reference_vectors.row_count);
  const int label_count = std::ssize(plan.label_set.labels);
  const int label_text_count = std::ssize(plan.label_text_labels);
  std::vector<int> labels = plan.label_set.example_labels;
  MatrixXf examples = vectors.rightCols(std::ssize(labels));
  const MatrixXf prototypes =
      compute_label_means(vectors.leftCols(label_text_count), plan.label_text_labels, label_count);
  const VectorXf background =
      MatrixXf(vectors.middleCols(label_text_count, plan.background_count)).rowwise().mean();

  std::vector<int> example_counts(label_count);
  for (const int label : labels) ++example_counts[label];
  MatrixXf label_means = compute_label_means(examples, labels, label_count);
  std::vector<int> labels_without_examples;
  for (int label = 0; label < label_count; ++label) {
    if (example_counts[label] > 0) continue;
    label_means.col(label) =
        (1 - background_weight) * prototypes.col(label) + background_weight * background;
    labels_without_examples.push_back(label);
  }
  const VectorXf center = label_means.rowwise().mean();
  const auto label_count_scale = static_cast<float>(1 + std::log(label_count));
  const MatrixXf directions =
      label_text_scale * label_count_scale *
      center_and_normalize(prototypes, prototypes.rowwise().mean(), plan.part_weights);
  if (labels.empty()) return make_model(plan, center, directions, VectorXf::Zero(label_count));

  // A label without examples uses its prototype vector as its only example.
  examples.conservativeResize(Eigen::NoChange,
                              std::ssize(labels) + std::ssize(labels_without_examples));
  for (const int label : labels_without_examples) {
    examples.col(std::ssize(labels)) = prototypes.col(label);
    labels.push_back(label);
  }
  const MatrixXf features = center_and_normalize(std::move(examples), center, plan.part_weights);
  MatrixXf targets = MatrixXf::Zero(label_count, features.cols());
  for (int index = 0; const int label : labels) targets(label, index++) = 1;
  const Regression regression = fit_ridge(features, targets);

  const float coverage = 1 - (static_cast<float>(labels_without_examples.size()) / label_count);
  ScoreWeights weights{2 * label_count_scale * coverage, 1 - (0.6F * coverage)};
  if (labels_without_examples.empty()) {
    // Leaving out one of fewer than three examples understates the regression's accuracy.
    std::ranges::replace_if(labels, [&](int label) { return example_counts[label] < 3; }, -1);
    weights = calibrate_weights(
        {regression.leave_one_out_scores, directions.transpose() * features}, labels, weights);
  }
  return make_model(plan, center, weights[0] * regression.weights + weights[1] * directions,
                    weights[0] * regression.biases);
}

}  // namespace forevec
