#pragma once

#include <cstdint>
#include <memory>
#include <random>
#include <string>
#include <vector>

#include "backends/torch/trainer.h"
#include "model/batch.h"
#include "model/model_config.h"
#include "model/weights.h"

namespace forevec::libtorch {

// Returns a Qwen3-like config with the given sizes.
ModelConfig make_qwen3_config(std::string name, int layer_count, int hidden_size, int mlp_size,
                              int head_count, int kv_head_count, int head_size, int vocab_size);

// All layers have the same weights. A model with LayerNorm resembles GPT-2: it has biases and no
// gate.
std::shared_ptr<const Weights> make_random_weights(const ModelConfig& config);

// Generates deterministic random inputs.
class RandomInputs {
 public:
  explicit RandomInputs(const ModelConfig& config) : config_(config) {}

  // Returns sequences with `prefix_length` shared tokens, followed by 0.5 to 1.5 times `length`
  // random tokens.
  Batch make_batch(int sequence_count, int prefix_length, int length);

  // Texts after a shared template, each followed by several short instructions.
  Batch make_branching_batch(int text_count, int instruction_count, int length);

  // For any objective, with inputs of about `length` tokens.
  std::vector<Example> make_examples(int count, int length);

  // Trains every projection with LoRA.
  TrainingConfig make_training_config(decltype(TrainingConfig::objective) objective) const;
  Matrix make_look_ahead_embeddings();

 private:
  std::vector<Token> make_tokens(int mean_length);
  Text make_text(int mean_length);
  int append_segment(Batch& batch, std::optional<int> parent, int length);

  const ModelConfig& config_;
  std::mt19937 random_;
};

}  // namespace forevec::libtorch
