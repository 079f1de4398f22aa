#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "forevec/embedder.h"

namespace forevec {

struct Label {
  std::string name;
  std::string description;  ///< May be empty.
};

struct LabeledText {
  std::string text;
  std::string label;
};

struct ClassifierOptions {
  std::string instruction;            ///< What the labels answer. May be empty.
  std::vector<Label> labels;          ///< With those of `examples`, at least two.
  std::vector<LabeledText> examples;  ///< May be empty.
  double min_confidence = 0;          ///< From 0 to 1.
};

/// An empty text has no labels and a confidence of 0.
struct Classification {
  std::optional<std::string> label;  ///< None if `confidence` is below `min_confidence`.
  double confidence = 0;             ///< The estimated probability that the best label is correct.
  std::optional<std::string> best_label;    ///< The same as `label`, but ignores `min_confidence`.
  std::optional<std::string> second_label;  ///< The second most probable label.
};

/// The texts to embed for a Classifier, for callers that schedule the embedding themselves:
///
///   const ClassifierPlan plan = make_classifier_plan(embedder, options);
///   const Classifier classifier(plan, plan.embedder.embed(plan.reference_texts, plan.request));
///   const auto results = classifier.classify(plan.embedder.embed(texts, plan.request));
struct ClassifierPlan {
  struct State;

  Embedder embedder;  ///< Shares the given embedder's model, but may read other vectors from it.
  Request request;    ///< For `reference_texts` and for the inputs. May have several instructions.
  std::vector<std::string> reference_texts;  ///< Derived from the labels and the examples.
  std::shared_ptr<const State> state;        ///< Opaque.
};

/// Does not run the model. Throws an InputError for invalid `options`.
[[nodiscard]] ClassifierPlan make_classifier_plan(const Embedder& embedder,
                                                  const ClassifierOptions& options);

/// Assigns labels to vectors, each independently of the others. Thread-safe.
class Classifier {
 public:
  /// `reference_embeddings` are `plan.embedder`'s of `plan.reference_texts` under `plan.request`.
  /// Only their shape and `values` are read.
  Classifier(const ClassifierPlan& plan, const Embeddings& reference_embeddings);

  /// One result for each text of `embeddings`, which were made in the same way.
  [[nodiscard]] std::vector<Classification> classify(const Embeddings& embeddings) const;

 private:
  struct Model;
  std::shared_ptr<const Model> model_;
};

/// Plans, embeds and classifies. A TextError's index is into `texts`.
[[nodiscard]] std::vector<Classification> classify(const Embedder& embedder,
                                                   std::span<const std::string> texts,
                                                   const ClassifierOptions& options,
                                                   const Progress& progress = {});

}  // namespace forevec
