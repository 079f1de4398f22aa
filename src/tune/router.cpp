#include "tune/router.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "math/eigen.h"
#include "math/random.h"
#include "math/statistics.h"
#include "recipe/dense.h"

namespace forevec {
namespace {

using Eigen::VectorXf;

constexpr int hidden_size = 16;

// `weights` has one column per output.
Dense to_dense_layer(const Columns& weights, const Columns& bias) {
  return make_dense_layer(to_matrix(weights), to_matrix(bias).values);
}

// Each entry indexes two pairs, of which the first should have the higher cosine.
using PairOrderings = std::vector<std::array<int, 2>>;

struct OrderingSplit {
  PairOrderings training;
  PairOrderings validation;
};

// Assigns each pair to a split by its first row, so that no query or anchor is in both.
OrderingSplit sample_orderings(const ProxyMetric& proxy_metric, Random& random) {
  constexpr std::size_t total_draw_count = 100'000;
  std::vector<bool> is_validation_row;
  while (std::ssize(is_validation_row) < proxy_metric.row_count())
    is_validation_row.push_back(random.next_index(4) == 0);

  OrderingSplit split;
  int pair_offset = 0;
  for (const auto& [pairs, gold] : proxy_metric.comparisons()) {
    const double min_gold = std::ranges::min(gold);
    std::vector<int> positive_indices;
    for (int index = 0; index < std::ssize(gold); ++index) {
      if (gold[index] > min_gold) positive_indices.push_back(index);
    }
    for (std::size_t draw = 0; draw <= total_draw_count / proxy_metric.comparisons().size();
         ++draw) {
      const int closer_pair = positive_indices[random.next_index(positive_indices.size())];
      const int farther_pair = random.next_index(gold.size());
      const bool is_validation = is_validation_row[pairs[closer_pair][0]];
      if (gold[closer_pair] <= gold[farther_pair] ||
          is_validation != is_validation_row[pairs[farther_pair][0]])
        continue;
      (is_validation ? split.validation : split.training)
          .push_back({pair_offset + closer_pair, pair_offset + farther_pair});
    }
    pair_offset += static_cast<int>(pairs.size());
  }
  return split;
}

// Pairwise logistic loss and its gradient with respect to each cosine.
struct RankingLoss {
  RankingLoss(const PairOrderings& orderings, const std::vector<double>& cosines,
              double inverse_temperature)
      : gradient(cosines.size()) {
    for (const auto& [closer_pair, farther_pair] : orderings) {
      const double probability =
          1 / (1 + std::exp(inverse_temperature * (cosines[farther_pair] - cosines[closer_pair])));
      value -= std::log(std::max(probability, 1e-30));
      gradient[closer_pair] -= (1 - probability) * inverse_temperature;
      gradient[farther_pair] += (1 - probability) * inverse_temperature;
    }
  }

  double value = 0;
  std::vector<double> gradient;
};

// Returns 2 / standard deviation: an LLM's cosines have a narrow range that depends on the site.
double compute_inverse_temperature(const std::vector<double>& cosines) {
  const double mean_cosine = compute_mean(cosines);
  std::vector<double> squared_deviations;
  for (const double cosine : cosines)
    squared_deviations.push_back((cosine - mean_cosine) * (cosine - mean_cosine));
  return 2 / std::max(std::sqrt(compute_mean(squared_deviations)), 1e-6);
}

// A weight matrix with its Adam state.
struct AdamParameter {
  void apply_gradient(const Columns& gradient, float learning_rate, int step_number) {
    first_moment = (0.9F * first_moment) + (0.1F * gradient);
    second_moment = (0.99F * second_moment) + (0.01F * gradient.cwiseAbs2());
    const double corrected_rate = learning_rate * std::sqrt(1 - std::pow(0.99, step_number)) /
                                  (1 - std::pow(0.9, step_number));
    values.array() -= static_cast<float>(corrected_rate) * first_moment.array() /
                      (second_moment.array().sqrt() + 1e-8F);
  }

  Columns values;
  Columns first_moment = Columns::Zero(values.rows(), values.cols());
  Columns second_moment = first_moment;
};

// The concatenated normalized layer vectors, centered and scaled to a mean squared norm of 1.
struct Features {
  explicit Features(std::span<const Matrix> layers)
      : values(layers.size() * layers[0].column_count, layers[0].row_count) {
    const int width = layers[0].column_count;
    for (int layer = 0; layer < std::ssize(layers); ++layer) {
      for (int row = 0; row < values.cols(); ++row) {
        values.col(row).segment(Eigen::Index{layer} * width, width) =
            view_as_columns(layers[layer]).col(row).normalized();
      }
    }
    mean_vector = values.rowwise().mean();
    values.colwise() -= mean_vector;
    scale = std::sqrt(static_cast<float>(values.cols())) / std::max(values.norm(), 1e-6F);
    values *= scale;
  }

  Columns values;
  VectorXf mean_vector;
  float scale;
};

// Backpropagates `cosine_gradients` to the logits of the layer weights.
Columns backpropagate_to_logits(const ProxyMetric& proxy_metric,
                                const std::vector<double>& cosine_gradients,
                                const Matrix& mixed_vectors, std::span<const Matrix> layers,
                                const Columns& weights) {
  Columns unit_vectors = view_as_columns(mixed_vectors);
  for (int row = 0; row < mixed_vectors.row_count; ++row) unit_vectors.col(row).normalize();
  Columns unit_gradients = Columns::Zero(unit_vectors.rows(), unit_vectors.cols());
  for (std::size_t pair = 0; pair < cosine_gradients.size(); ++pair) {
    const auto [left_row, right_row] = proxy_metric.pairs()[pair];
    unit_gradients.col(left_row) +=
        static_cast<float>(cosine_gradients[pair]) * unit_vectors.col(right_row);
    unit_gradients.col(right_row) +=
        static_cast<float>(cosine_gradients[pair]) * unit_vectors.col(left_row);
  }

  // Cosine is scale-invariant, so the weighted-sum term of the softmax Jacobian is 0.
  Columns logit_gradients = Columns::Zero(weights.rows(), weights.cols());
  for (int row = 0; row < mixed_vectors.row_count; ++row) {
    const float norm = view_as_columns(mixed_vectors).col(row).norm();
    if (norm == 0) continue;
    const VectorXf mixed_gradient =
        (unit_gradients.col(row) -
         unit_vectors.col(row).dot(unit_gradients.col(row)) * unit_vectors.col(row)) /
        norm;
    for (int layer = 0; layer < weights.rows(); ++layer) {
      logit_gradients(layer, row) =
          weights(layer, row) * view_as_columns(layers[layer]).col(row).dot(mixed_gradient);
    }
  }
  return logit_gradients;
}

Matrix mix_layers(std::span<const Matrix> layers, const Columns& weights) {
  Columns mixed_vectors = Columns::Zero(layers[0].column_count, layers[0].row_count);
  for (int layer = 0; layer < weights.rows(); ++layer) {
    mixed_vectors += view_as_columns(layers[layer]) * weights.row(layer).asDiagonal();
  }
  return to_matrix(mixed_vectors);
}

}  // namespace

std::vector<Dense> fit_router(const ProxyMetric& proxy_metric, std::span<const Matrix> layers,
                              const std::vector<float>& logits,
                              const std::function<void()>& report_progress) {
  constexpr int max_steps = 100;
  constexpr int patience = 15;
  constexpr float learning_rate = 0.05F;
  Random random;
  const OrderingSplit split = sample_orderings(proxy_metric, random);
  const Features features(layers);
  const Columns transposed_features = features.values.transpose();

  // One column per hidden unit.
  AdamParameter input_weights{Columns(features.values.rows(), hidden_size)};
  for (float& value : input_weights.values.reshaped())
    value = static_cast<float>(random.next_uniform() - 0.5);
  AdamParameter output_weights{Columns::Zero(hidden_size, std::ssize(layers))};
  AdamParameter bias{Eigen::Map<const VectorXf>(logits.data(), std::ssize(logits))};

  std::vector<Dense> best_router;
  double min_loss = std::numeric_limits<double>::infinity();
  double inverse_temperature = 0;
  for (int step = 1, last_step = patience; step <= std::min(last_step, max_steps); ++step) {
    report_progress();
    const Columns hidden =
        compute_inner_products(input_weights.values, features.values).array().tanh();
    Columns weights =
        compute_inner_products(output_weights.values, hidden).colwise() + bias.values.col(0);
    for (auto column : weights.colwise()) softmax({column.data(), layers.size()});
    const Matrix mixed_vectors = mix_layers(layers, weights);
    const std::vector<double> cosines = proxy_metric.compute_cosines(mixed_vectors);
    if (step == 1) inverse_temperature = compute_inverse_temperature(cosines);

    if (const double loss = RankingLoss(split.validation, cosines, inverse_temperature).value;
        loss < min_loss) {
      min_loss = loss;
      last_step = step + patience;
      const Columns scaled_weights = features.scale * input_weights.values;
      best_router = {to_dense_layer(scaled_weights,
                                    -compute_inner_products(scaled_weights, features.mean_vector)),
                     to_dense_layer(output_weights.values, bias.values)};
      best_router[0].activation = DenseActivation::tanh;
    }

    const Columns logit_gradients = backpropagate_to_logits(
        proxy_metric, RankingLoss(split.training, cosines, inverse_temperature).gradient,
        mixed_vectors, layers, weights);
    const Columns hidden_gradients =
        compute_inner_products(logit_gradients, output_weights.values.transpose()).array() *
        (1 - hidden.transpose().array().square());
    // Scales the rate by 1 / sqrt(fan-in), because a unit sums the updates of all its inputs.
    input_weights.apply_gradient(
        compute_inner_products(transposed_features, hidden_gradients),
        4 * learning_rate / std::sqrt(static_cast<float>(features.values.rows())), step);
    output_weights.apply_gradient(
        compute_inner_products(hidden.transpose(), logit_gradients.transpose()), learning_rate,
        step);
    bias.apply_gradient(logit_gradients.rowwise().sum(), learning_rate, step);
  }
  return best_router;
}

}  // namespace forevec
