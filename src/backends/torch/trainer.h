#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "base/matrix.h"
#include "forevec/types.h"
#include "model/layer.h"

// The host library's training interface: it takes token ids and returns losses and named arrays.
namespace forevec::libtorch {

using LayerComponent = LayerPart;

// A checkpoint module to train. Its parameter names are `name` plus a suffix.
// Projection with LoRA: .lora_A.weight (rank, inputs) and .lora_B.weight (outputs, rank).
// Projection without LoRA: .weight (outputs, inputs) and .bias, if the model has one.
// Norm: .weight (including any offset, as in NormWeights) and .bias, if the model has one.
struct Module {
  std::string name;
  int layer = 0;  // Ignored for the final norm.
  // Several for a fused tensor, in the order of their output rows.
  std::vector<LayerComponent> components;
};

struct Lora {
  int rank = 16;
  float alpha = 32;
};

enum class Distillation : std::uint8_t { mse, kl };

struct InstEmb {
  // The initial value of the parameter "look_ahead", one row per token.
  Matrix look_ahead_embeddings;
  Distillation distillation = Distillation::mse;
  float distillation_weight = 0.3F;
  float temperature = 0.05F;

  // The views in the contrastive loss, which is 0 if fewer than two are enabled.
  bool use_student_view = true;
  bool use_dropout_view = true;
  bool use_teacher_view = true;
  bool use_output_view = true;

  // The weight of the anchor's cross-entropy on the first output token. If it is positive, views 1
  // and 2 are the DAAP vector instead of the anchor, and examples with equal outputs are positives.
  float answer_weight = 0;
};

struct Contrastive {
  Site site = Site::hidden;
  std::vector<int> layers;  // Ascending.
  float temperature = 0.05F;
};

struct Answer {};

struct AdamW {
  float beta1 = 0.9F;
  float beta2 = 0.999F;
  float epsilon = 1e-8F;
  // For matrices only: not for norm weights, biases or look-ahead embeddings.
  float weight_decay = 0;
  float max_grad_norm = 1;  // The limit on the global gradient norm; 0 disables clipping.
};

struct Buffer {
  float* values = nullptr;
  std::int64_t size = 0;
  std::optional<int> gpu;  // The CUDA device of `values`, which is in use on the default stream.
};

// The data-parallel process group. Every rank gets the same settings and steps, and computes its
// shard of the examples. `all_reduce` also implements gather and broadcast, with the other ranks
// contributing zeros.
struct Ranks {
  int rank = 0;
  int world_size = 1;
  std::function<void(const Buffer&)> all_reduce;  // Sums over all ranks, in place. May throw.
};

struct TrainingConfig {
  std::variant<InstEmb, Contrastive, Answer> objective;
  std::vector<Module> modules;  // Token embeddings and the LM head stay frozen.
  std::optional<Lora> lora;     // If unset, the modules are fully fine-tuned.
  AdamW optimizer;
  float dropout = 0;  // After each layer's output projection.
  std::uint64_t seed = 0;

  // The next two options trade time for memory without changing the gradients.
  bool use_gradient_checkpointing = false;  // Store only each layer's input; recompute the rest.
  // The token limit of a micro-batch of complete examples; 0 for no limit.
  int micro_batch_tokens = 0;

  Ranks ranks;
};

struct Sequence {
  std::vector<Token> tokens;
  std::vector<int> pooling_positions;  // For Contrastive. Positions may repeat.
};

struct Text {
  std::vector<Sequence> sequences;  // Averaged. Only Contrastive allows more than one.
  std::uint64_t key = 0;            // Equal for equal texts, which are never negatives.
};

// The fields depend on the objective.
// InstEmb: `input` is the prompt, ending in the anchor; the teacher reads one token of `output` per
// look-ahead token; `documents` holds the output alone, with its key.
// Contrastive: `input` is the query; `documents` holds the positive, then the negatives.
// Answer: `input` is the prompt; `output` is the answer, with its EOS token.
struct Example {
  std::uint64_t id = 0;  // Seeds the dropout masks.
  Text input;
  std::vector<Token> output;
  std::vector<Text> documents;
};

struct Step {
  std::int64_t index = 0;  // The number of previous updates.
  float learning_rate = 0;
  float look_ahead_learning_rate = 0;
  std::vector<Example> examples;  // The global batch, across all ranks. Not empty.
};

// Means over the examples of all ranks.
struct Losses {
  float total = 0;
  float contrastive = 0;
  float distillation = 0;   // Before weighting.
  float answer = 0;         // Before weighting.
  float gradient_norm = 0;  // Before clipping.
};

struct Parameter {
  std::string name;
  std::vector<std::int64_t> shape;
};

// These slots and the step index are the trainer's entire state.
enum class Slot : std::uint8_t { value, first_moment, second_moment };

// Not thread-safe.
class Trainer {
 public:
  virtual ~Trainer() = default;

  // Skips the update if the loss or gradient norm is not finite; the caller must check the result.
  virtual Losses run_step(const Step& step) = 0;

  // Without dropout or gradients. Every rank must call it.
  virtual Losses evaluate(const std::vector<Example>& examples) = 0;

  // Returns the readout at the last token of each input, without dropout. Not a collective: one
  // rank may call it alone.
  virtual Matrix compute_anchors(const std::vector<Example>& examples) = 0;

  [[nodiscard]] virtual std::vector<Parameter> list_parameters() const = 0;
  [[nodiscard]] virtual std::vector<float> read(const std::string& name, Slot slot) const = 0;
  virtual void write(const std::string& name, Slot slot, std::span<const float> values) = 0;

  // Returns a human-readable description of the hardware in use.
  [[nodiscard]] virtual std::string describe_hardware() const = 0;
};

}  // namespace forevec::libtorch
