#pragma once

#include <vector>

#include "classify/label_set.h"
#include "forevec/classifier.h"

namespace forevec {

// `ClassifierPlan::reference_texts` are the label texts, the background texts and the examples.
struct ClassifierPlan::State {
  LabelSet label_set;
  std::vector<int> label_text_labels;  // For each label text, the index of its label.
  int background_count = 0;
  // A vector consists of parts of equal length. These weight their cosines, and sum to 1.
  std::vector<float> part_weights{1};
  double min_confidence = 0;
};

// For callers that have a Pipeline and no Embedder, such as the server.
[[nodiscard]] ClassifierPlan make_classifier_plan(const Pipeline& pipeline,
                                                  const ClassifierOptions& options);

}  // namespace forevec
