#pragma once

#include <string>
#include <vector>

#include "forevec/classifier.h"

namespace forevec {

// The labels of `ClassifierOptions::labels`, followed by those that only examples have.
struct LabelSet {
  std::vector<Label> labels;
  std::vector<std::string> example_texts;
  std::vector<int> example_labels;  // Indices into `labels`.
};

// Labels that are equal after `normalize_label`, except for a final period, are one. Its spelling
// is that of `options.labels`, or else the most frequent. Examples with a blank text or label are
// omitted, and so are repeated ones. Throws for invalid `options`.
LabelSet make_label_set(const ClassifierOptions& options);

}  // namespace forevec
