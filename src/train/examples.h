#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "backends/torch/trainer.h"
#include "embed/pipeline.h"
#include "train/dataset.h"
#include "train/settings.h"

namespace forevec::training {

// Tokenizes training pairs with the same prompts as inference.
class ExampleBuilder {
 public:
  // Throws if the recipe rejects any pair's instruction, so that the run cannot fail on it later.
  ExampleBuilder(const Pipeline& pipeline, const Dataset& dataset, const Settings& settings);

  // `step` seeds the sampling of each query's negatives.
  [[nodiscard]] std::vector<libtorch::Example> make_examples(std::span<const int> pair_indices,
                                                             std::int64_t step) const;

  // Builds reconstruction examples for a fraction of the pairs: the instruction is
  // `general_instruction` and the output is the input. Without them, training on specific
  // instructions discards the rest of the text's content.
  [[nodiscard]] std::vector<libtorch::Example> make_reconstruction_examples(
      std::span<const int> pair_indices) const;

 private:
  void check_instructions() const;
  [[nodiscard]] libtorch::Example make_example(const TrainingPair& pair, std::size_t id,
                                               std::int64_t step) const;
  [[nodiscard]] std::vector<Token> tokenize_output(const TrainingPair& pair) const;

  const Dataset& dataset_;
  const Settings& settings_;
  Pipeline input_pipeline_;
  std::optional<Pipeline> output_pipeline_;  // Builds InstEmb's output view (view 4).
};

}  // namespace forevec::training
