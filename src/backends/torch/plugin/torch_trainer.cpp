#include "backends/torch/plugin/torch_trainer.h"

#include <ATen/ops/cat.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "backends/torch/plugin/network.h"
#include "backends/torch/plugin/objectives.h"
#include "backends/torch/plugin/parameters.h"

#ifdef __GLIBC__
#include <malloc.h>
#endif

namespace forevec::libtorch {
namespace {

// Otherwise glibc returns each step's memory to the OS, and the next step page-faults it in again.
void disable_malloc_trim() {
#ifdef __GLIBC__
  mallopt(M_MMAP_THRESHOLD, 32 << 20);
  mallopt(M_TOP_PAD, 64 << 20);
  mallopt(M_TRIM_THRESHOLD, -1);
#endif
}

class TorchTrainer final : public Trainer {
 public:
  TorchTrainer(ModelContext context, std::shared_ptr<FrozenLinearKernels> frozen_kernels,
               TrainingConfig training_config)
      : context_(std::move(context)),
        frozen_kernels_(std::move(frozen_kernels)),
        training_config_(std::move(training_config)),
        network_(context_, training_config_, frozen_kernels_.get(), parameters_),
        objective_(make_objective(context_, training_config_, network_)) {
    if (context_.device_context.device.is_cpu()) disable_malloc_trim();
  }

  Losses run_step(const Step& step) override {
    const at::AutoGradMode grad_mode(true);
    parameters_.clear_gradients();
    Losses losses = compute_losses(step.examples, step.index);
    parameters_.all_reduce_gradients(training_config_.ranks);
    losses.gradient_norm = parameters_.compute_gradient_norm();
    if (std::isfinite(losses.total) && std::isfinite(losses.gradient_norm)) {
      parameters_.update(training_config_.optimizer, step, losses.gradient_norm);
    }
    return losses;
  }

  Losses evaluate(const std::vector<Example>& examples) override {
    const at::NoGradGuard no_grad;
    return compute_losses(examples, std::nullopt);
  }

  Matrix compute_anchors(const std::vector<Example>& examples) override {
    const at::NoGradGuard no_grad;
    std::vector<TrainingSequence> sequences;
    for (const Example& example : examples)
      sequences.push_back(make_continuation(example.input, {}, 1));
    const Tensor rows = network_.run_student(sequences, std::nullopt);
    return {static_cast<int>(rows.size(0)), static_cast<int>(rows.size(1)), download(rows)};
  }

  [[nodiscard]] std::vector<Parameter> list_parameters() const override {
    return parameters_.list_parameters();
  }

  [[nodiscard]] std::vector<float> read(const std::string& name, Slot slot) const override {
    return download(parameters_.get_slot(name, slot));
  }

  void write(const std::string& name, Slot slot, std::span<const float> values) override {
    const Tensor& target = parameters_.get_slot(name, slot);
    target.copy_(context_.device_context.upload(values).view(target.sizes()));
  }

  [[nodiscard]] std::string describe_hardware() const override {
    return context_.device_context.describe_hardware();
  }

 private:
  // Examples whose activations are stored at the same time.
  struct MicroBatch {
    int begin = 0;
    int end = 0;
    std::vector<TrainingSequence> sequences;
  };

  // Splits this rank's examples. A rank without examples gets one empty micro-batch, so that it
  // takes part in the collectives.
  [[nodiscard]] std::vector<MicroBatch> plan_micro_batches(
      const std::vector<Example>& examples) const {
    const auto get_shard_start = [&](int rank) {
      return static_cast<int>(examples.size() * rank / training_config_.ranks.world_size);
    };
    const int begin = get_shard_start(training_config_.ranks.rank);
    std::vector<MicroBatch> micro_batches{{begin, begin}};
    std::int64_t buffered_token_count = 0;
    for (int index = begin; index < get_shard_start(training_config_.ranks.rank + 1); ++index) {
      std::vector<TrainingSequence> sequences;
      objective_->add_sequences(examples[index], sequences);
      std::int64_t token_count = 0;
      for (const TrainingSequence& sequence : sequences) token_count += std::ssize(sequence.tokens);
      if (buffered_token_count > 0 && training_config_.micro_batch_tokens > 0 &&
          buffered_token_count + token_count > training_config_.micro_batch_tokens) {
        micro_batches.push_back({index, index});
        buffered_token_count = 0;
      }
      buffered_token_count += token_count;
      ++micro_batches.back().end;
      std::ranges::move(sequences, std::back_inserter(micro_batches.back().sequences));
    }
    return micro_batches;
  }

  Losses compute_losses(const std::vector<Example>& examples, std::optional<std::int64_t> step) {
    context_.device_context.apply_thread_count();
    const std::vector<MicroBatch> micro_batches = plan_micro_batches(examples);
    const std::size_t group_size = objective_->compares_examples() ? micro_batches.size() : 1;
    const Tensor loss_sums = context_.device_context.upload(std::vector<float>(4));
    for (std::size_t first_index = 0; first_index < micro_batches.size();
         first_index += group_size) {
      const Losses partial_losses =
          compute_losses(examples, std::span(micro_batches).subspan(first_index, group_size), step);
      loss_sums.add_(context_.device_context.upload(
          std::vector{partial_losses.total, partial_losses.contrastive, partial_losses.distillation,
                      partial_losses.answer}));
    }
    all_reduce(training_config_.ranks, loss_sums);
    const std::vector<float> values = download(loss_sums);
    return {.total = values[0],
            .contrastive = values[1],
            .distillation = values[2],
            .answer = values[3]};
  }

  // Gradient caching: computes the loss gradient of all micro-batches' vectors, then backpropagates
  // through each micro-batch. Only the last one has stored activations; the others are recomputed.
  Losses compute_losses(const std::vector<Example>& examples,
                        std::span<const MicroBatch> micro_batches,
                        std::optional<std::int64_t> step) {
    const bool is_training = at::GradMode::is_enabled();
    Tensors outputs;
    std::vector<std::int64_t> sizes;
    for (const MicroBatch& micro_batch : micro_batches) {
      const at::AutoGradMode grad_mode(is_training && &micro_batch == &micro_batches.back());
      sizes.push_back(
          outputs.emplace_back(network_.run_student(micro_batch.sequences, step)).size(0));
    }
    const Tensor vectors = at::cat(outputs).detach().requires_grad_(is_training);
    const Losses partial_losses = objective_->compute_losses(
        {examples, micro_batches.front().begin, micro_batches.back().end}, vectors);
    if (!vectors.grad().defined()) return partial_losses;

    const Tensors gradients = vectors.grad().split_with_sizes(sizes);
    backpropagate({std::exchange(outputs.back(), {})}, {gradients.back()});
    for (std::size_t i = 0; i + 1 < micro_batches.size(); ++i) {
      backpropagate({network_.run_student(micro_batches[i].sequences, step)}, {gradients[i]});
    }
    return partial_losses;
  }

  ModelContext context_;
  std::shared_ptr<FrozenLinearKernels> frozen_kernels_;
  TrainingConfig training_config_;
  Parameters parameters_;
  Network network_;
  std::unique_ptr<Objective> objective_;
};

}  // namespace

std::unique_ptr<Trainer> make_torch_trainer(ModelContext context,
                                            std::shared_ptr<FrozenLinearKernels> frozen_kernels,
                                            TrainingConfig training_config) {
  context.device_context.apply_thread_count();
  return std::make_unique<TorchTrainer>(std::move(context), std::move(frozen_kernels),
                                        std::move(training_config));
}

}  // namespace forevec::libtorch
