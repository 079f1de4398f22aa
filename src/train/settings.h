#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>

#include "backends/torch/trainer.h"
#include "train/train.h"

namespace forevec::training {

using OptionStrings = std::map<std::string, std::string>;

// Training stops when any of these limits is reached.
struct Limits {
  std::optional<double> minutes;
  std::optional<int> steps;
  std::optional<double> epochs;
};

enum class Decay : std::uint8_t { linear, cosine, constant };
enum class Order : std::uint8_t { automatic, short_first, shuffled, file };

struct SamplingSettings {
  Order order = Order::shuffled;
  double balance = 0;  // 0: sample sources in proportion to size; 1: sample them equally.
  int group_size = 1;  // Number of consecutive rows with the same input.
  int validation_count = 0;
  std::optional<int> max_rows;
  std::uint64_t seed = 0;
  int instruction_group_size = 1;  // Number of consecutive rows with the same instruction.
};

// The answers of a larger model, and the columns of the texts that it answered.
struct TeacherAnswerSettings {
  std::string path;
  std::optional<std::string> text_column;
  std::optional<std::string> id_column;
};

// Validated training settings, with defaults applied.
struct Settings {
  Objective objective = Objective::instemb;
  bool is_paper_preset = false;

  Limits limits;
  int batch_size = 0;
  float learning_rate = 0;
  float look_ahead_learning_rate = 0;
  int warmup_steps = 0;
  Decay decay = Decay::linear;
  libtorch::AdamW optimizer;

  std::optional<libtorch::Lora> lora;
  bool is_values_only = false;
  float dropout = 0;

  std::optional<std::string> instruction;
  float temperature = 0;
  libtorch::InstEmb instemb;  // `look_ahead_embeddings` is left empty.
  int look_ahead_count = 0;
  bool append_eos = false;
  std::string output_template;
  bool close_output = false;
  double reconstruction_fraction = 0;
  bool rescale_channels = false;
  int negative_count = 0;

  SamplingSettings sampling;
  std::string source_column;
  bool requires_source_column = false;
  std::optional<TeacherAnswerSettings> teacher_answers;
  int max_sequence_length = 0;

  int validation_interval = 0;
  double checkpoint_interval_minutes = 0;
  bool keep_checkpoint = false;
  std::optional<bool> gradient_checkpointing;
  std::optional<int> micro_batch_tokens;

  OptionStrings resume_invariant_options;  // Must not change on resume.
};

// The properties of the initial model, its recipe and the checkpoint that change the defaults.
struct InitialState {
  OptionStrings inherited_options;  // From the embedder being fine-tuned.
  bool has_lm_head = true;
  bool has_look_ahead_without_answer_readout = false;
  bool has_positions_override = false;
  std::optional<std::string> checkpoint_answer_weight;
};

Settings read_settings(Objective objective, const OptionStrings& overrides,
                       const InitialState& initial_state = {});

}  // namespace forevec::training
