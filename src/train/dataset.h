#pragma once

#include <cstddef>
#include <functional>
#include <string>
#include <vector>

#include "train/settings.h"
#include "train/train.h"

namespace forevec::training {

// One training example: an input and its output, or a query and one of its positives.
struct TrainingPair {
  std::string input;
  std::string instruction;  // May be empty.
  std::string output;
  std::string source;
  std::string source_location;  // For error messages, e.g. "train.jsonl: line 7".
  std::size_t query_index = 0;  // Argument for `Dataset::get_negatives`.
};

struct Dataset {
  std::vector<TrainingPair> pairs;
  std::function<std::vector<std::string>(std::size_t query)> get_negatives;  // Contrastive only.
  std::string digest;  // Digest of the rows, independent of the file names.
};

// Reads and validates all rows without tokenizing them.
Dataset read_dataset(const TrainOptions& options, const Settings& settings);

}  // namespace forevec::training
