#include "forevec/classifier.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/fail.h"
#include "classify/linear_model.h"
#include "classify/plan.h"

namespace forevec {

struct Classifier::Model {
  std::shared_ptr<const ClassifierPlan::State> plan;
  LinearModel linear_model;
};

namespace {

void check_shape(const Embeddings& embeddings, std::size_t text_count, std::size_t dimensions) {
  if (embeddings.values.size() != text_count * dimensions || embeddings.dimensions != dimensions) {
    fail("the embeddings have {} values, but the classifier expects {} vectors of {} dimensions",
         embeddings.values.size(), text_count, dimensions);
  }
}

}  // namespace

Classifier::Classifier(const ClassifierPlan& plan, const Embeddings& reference_embeddings) {
  check_shape(reference_embeddings, plan.reference_texts.size(), plan.embedder.dimensions());
  const MatrixView vectors{reference_embeddings.values.data(),
                           static_cast<int>(plan.reference_texts.size()),
                           static_cast<int>(reference_embeddings.dimensions)};
  model_ = std::make_shared<const Model>(plan.state, fit_linear_model(*plan.state, vectors));
}

std::vector<Classification> Classifier::classify(const Embeddings& embeddings) const {
  const auto& [plan, linear_model] = *model_;
  std::vector<Classification> results(embeddings.texts);
  if (!results.empty()) check_shape(embeddings, results.size(), linear_model.center.size());
  for (std::size_t row = 0; row < results.size(); ++row) {
    const std::span vector = embeddings.vector(row);
    if (dot(vector, vector) == 0) continue;
    std::vector<double> probabilities = linear_model.compute_probabilities(vector);
    const auto pop_best = [&] {
      const auto best = std::ranges::max_element(probabilities);
      return std::pair(plan->label_set.labels[best - probabilities.begin()].name,
                       std::exchange(*best, -1));
    };
    const auto [label, probability] = pop_best();
    // Rounded as in the outputs, so that they agree with `min_confidence`.
    const double confidence = std::round(probability * 1e4) / 1e4;
    results[row] = {confidence >= plan->min_confidence ? std::optional(label) : std::nullopt,
                    confidence, label, pop_best().first};
  }
  return results;
}

}  // namespace forevec
