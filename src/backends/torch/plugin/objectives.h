#pragma once

#include <memory>
#include <span>
#include <vector>

#include "backends/torch/plugin/network.h"
#include "backends/torch/trainer.h"

namespace forevec::libtorch {

// Returns the first sequence of `text` followed by `continuation`, pooled at `readout_count`
// consecutive positions from the text's last token.
TrainingSequence make_continuation(const Text& text, std::span<const Token> continuation,
                                   int readout_count);

// The range [begin, end) of a step's examples.
struct ExampleShard {
  std::span<const Example> all_examples;
  int begin = 0;
  int end = 0;

  [[nodiscard]] std::span<const Example> get_local_examples() const {
    return all_examples.subspan(begin, end - begin);
  }
};

class Objective {
 public:
  virtual ~Objective() = default;

  // Appends the sequences that the student runs for `example`.
  virtual void add_sequences(const Example& example,
                             std::vector<TrainingSequence>& sequences) const = 0;

  // If true, `compute_losses` is a collective call and needs the rank's entire shard.
  [[nodiscard]] virtual bool compares_examples() const { return true; }

  // Returns the shard's contribution to the step's losses, given the student's `vectors` for its
  // sequences. If `vectors` requires a gradient, it receives that of the step's loss.
  [[nodiscard]] virtual Losses compute_losses(const ExampleShard& shard,
                                              const Tensor& vectors) const = 0;
};

std::unique_ptr<Objective> make_objective(const ModelContext& context,
                                          const TrainingConfig& training_config,
                                          const Network& network);

}  // namespace forevec::libtorch
