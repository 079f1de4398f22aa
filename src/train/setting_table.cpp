#include "train/setting_table.h"

#include <fmt/ranges.h>

#include <set>

#include "recipe/enum_names.h"

namespace forevec::training {
namespace {

SettingDefaults make_instemb_defaults(const char* value) { return {value, nullptr, nullptr}; }

Choice make_switch(auto& target) { return make_choice(target, {{"off", false}, {"on", true}}); }

}  // namespace

std::vector<SettingDefinition> make_setting_table(ParsedSettings& settings) {
  using libtorch::Distillation;
  constexpr OptionTraits non_negative = make_range(0, 1e6);
  SamplingSettings& sampling = settings.sampling;
  libtorch::AdamW& optimizer = settings.optimizer;
  const Choice preset = make_choice(settings.is_paper_preset, {{"paper", true}});
  const Choice order = make_choice(sampling.order, {{"auto", Order::automatic},
                                                    {"short-first", Order::short_first},
                                                    {"shuffled", Order::shuffled},
                                                    {"file", Order::file}});
  const Choice distillation = make_choice(settings.instemb.distillation,
                                          {{"mse", Distillation::mse}, {"kl", Distillation::kl}});
  const Choice tuning = make_choice(settings.is_full_tuning, {{"lora", false}, {"full", true}});
  const Choice modules = make_choice(settings.is_values_only, {{"all", false}, {"values", true}});
  const Choice decay = make_choice(
      settings.decay,
      {{"linear", Decay::linear}, {"cosine", Decay::cosine}, {"constant", Decay::constant}});

  std::vector<SettingDefinition> table;
  std::string_view section;
  const auto add_setting = [&](const char* names, const char* placeholder, const char* help,
                               const OptionTarget& target, SettingDefaults defaults,
                               const OptionTraits& traits = {}) {
    table.push_back({section, {names, placeholder, help, target, traits}, defaults});
  };

  section = "Options";
  add_setting("--preset", "NAME", "paper: the authors' setting, instead of the defaults", preset,
              SettingDefaults("", "", nullptr));
  add_setting("-i,--instruction", "INSTRUCTION",
              "The embedder's default instruction, for rows and calls that have none",
              &settings.instruction, "");
  add_setting("--seed", "N", "Seed for the row order, dropout and LoRA initialization",
              &sampling.seed, "0", make_range(0));

  section = "Budget";
  add_setting("--minutes", "X", "Train for this long, start-up included", &settings.limits.minutes,
              "", make_range(1e-3, 1e6));
  add_setting("--steps", "N", "Train for this many batches", &settings.limits.steps, "");
  add_setting("--epochs", "X", "Train for this many passes over the rows; one without any budget",
              &settings.limits.epochs, "", make_range(1e-6, 1e6));

  section = "Rows";
  add_setting(
      "--answers", "FILE",
      "The output of `embed --answers`, to train on. The data is then the file of its texts",
      &settings.teacher_answers_path, SettingDefaults("", nullptr, ""));
  add_setting("--column", "NAME", "The text column, with --answers",
              &settings.teacher_answer_options.text_column, SettingDefaults("", nullptr, ""));
  add_setting("--id-column", "NAME", "The id column, with --answers",
              &settings.teacher_answer_options.id_column, SettingDefaults("", nullptr, ""));
  add_setting(
      "--order", "ORDER",
      "short-first, shuffled or file; auto is short-first unless the budget covers all rows", order,
      SettingDefaults("auto", "shuffled", "auto"));
  add_setting("--source-column", "NAME", "The column, if there is one, whose values are mixed",
              &settings.source_column, "source");
  add_setting("--balance", "X",
              "How short-first mixes sources: from 0, by their sizes, to 1, with equal weights",
              &sampling.balance, "0.5", make_range(0, 1));
  add_setting("--together", "N", "Rows that share an input come in groups of N, as hard negatives",
              &sampling.group_size, SettingDefaults("2", "1", "1"));
  add_setting(
      "--restate", "X",
      "Fraction of a batch's inputs (rounded) added as reconstruction examples under the general "
      "instruction. Implies --answer-weight 0",
      &settings.reconstruction_fraction, make_instemb_defaults("0"), make_range(0, 1));
  add_setting("--negatives", "N", "Hard negatives for each query", &settings.negative_count,
              SettingDefaults(nullptr, "1", nullptr), make_range(0, 1024));
  add_setting("--row-tokens", "N", "Truncate each text so that its prompt has at most N tokens",
              &settings.max_sequence_length, "512");
  add_setting("--limit", "N", "Train on a sample of N rows", &sampling.max_rows, "");
  add_setting("--validation", "N", "Hold out N inputs, and at most one in 20",
              &sampling.validation_count, "64", make_range(0));

  section = "Loss";
  add_setting("--answer-weight", "X",
              "The weight of the answer loss. 0 gives the paper's losses, with other defaults: see "
              "docs/training.md",
              &settings.instemb.answer_weight, make_instemb_defaults("1"), non_negative);
  add_setting("--temperature", "X", "Temperature of the contrastive loss", &settings.temperature,
              SettingDefaults("0.05", "0.05", nullptr), make_range(1e-4, 1e6));
  add_setting("--dropout", "X", "Dropout rate after each output projection", &settings.dropout,
              SettingDefaults("0", "0.05", "0"), make_range(0, 0.9));
  add_setting("--look-ahead", "L", "The number of look-ahead tokens", &settings.look_ahead_count,
              make_instemb_defaults("2"));
  add_setting("--distill", "LOSS", "mse or kl", distillation, make_instemb_defaults("mse"));
  add_setting("--distill-weight", "X", "The weight of the distillation loss",
              &settings.instemb.distillation_weight, make_instemb_defaults("0.1"), non_negative);
  add_setting(
      "--views", "LIST",
      "1 is the student, 2 the student under other dropout, 3 the teacher, 4 the output; or none",
      &settings.views, make_instemb_defaults("1,4"));
  add_setting("--output-template", "TEMPLATE", "The prompt of view 4, whose {text} is the output",
              &settings.output_template, make_instemb_defaults("one-word"));
  add_setting("--close-output", "on|off",
              "End the output with the quote that the template opens, or else with EOS",
              make_switch(settings.close_output), SettingDefaults("on", nullptr, "on"));
  add_setting("--eos", "on|off", "End each prompt with the EOS token",
              make_switch(settings.append_eos), make_instemb_defaults("off"));

  section = "Optimiser";
  add_setting("--tuning", "KIND", "lora, or full for the weights themselves", tuning, "lora");
  add_setting("--modules", "WHICH", "all, or values for the value projections of the layers read",
              modules, "all");
  add_setting("--rank", "N", "LoRA's rank", &settings.lora_options.rank, "16", make_range(1, 4096));
  add_setting("--alpha", "X", "LoRA's alpha", &settings.lora_options.alpha, "32",
              make_range(1e-6, 1e6));
  add_setting("--batch-size", "N", "Rows per step, across all ranks", &settings.batch_size,
              SettingDefaults("24", "32", "32"), make_range(1, 1 << 16));
  add_setting("--learning-rate", "X", "Peak learning rate; 2e-5 with --tuning full",
              &settings.learning_rate, "5e-4", non_negative);
  add_setting("--look-ahead-rate", "X", "Peak learning rate of the look-ahead vectors",
              &settings.look_ahead_learning_rate, make_instemb_defaults("3e-3"), non_negative);
  add_setting("--warm-up", "N", "Number of warm-up steps", &settings.warmup_steps, "10",
              make_range(0));
  add_setting("--schedule", "SHAPE", "linear or cosine, down to 0 at the end; or constant", decay,
              "linear");
  add_setting("--weight-decay", "X", "AdamW weight decay, for matrices only",
              &optimizer.weight_decay, "0", non_negative);
  add_setting("--beta1", "X", "AdamW parameter", &optimizer.beta1, "0.9", make_range(0, 0.999999));
  add_setting("--beta2", "X", "AdamW parameter", &optimizer.beta2, "0.999",
              make_range(0, 0.999999));
  add_setting("--epsilon", "X", "AdamW parameter", &optimizer.epsilon, "1e-8",
              make_range(1e-30, 1e6));
  add_setting("--clip", "X", "Maximum gradient norm; 0 disables clipping", &optimizer.max_grad_norm,
              "1", non_negative);

  section = runtime_section;
  add_setting("--validate-every", "N", "Steps between validations", &settings.validation_interval,
              "100");
  add_setting("--save-minutes", "X", "Time between checkpoints; 0 saves every step",
              &settings.checkpoint_interval_minutes, "5", non_negative);
  add_setting("--keep-checkpoint", "on|off", "Leave a checkpoint of the last step",
              make_switch(settings.keep_checkpoint), "off");
  add_setting(
      "--level-channels", "on|off",
      "At the end, scale down the final norm's channels that vary most. Needs --tuning lora, and "
      "implies --answer-weight 0",
      make_switch(settings.rescale_channels), make_instemb_defaults("off"));
  add_setting("--recompute", "on|off",
              "Gradient checkpointing, to save memory. Default: chosen from the device memory",
              make_switch(settings.gradient_checkpointing), "");
  add_setting(
      "--pass-tokens", "N",
      "Cache gradients, with at most N tokens in memory, or all for 0. Default: from device "
      "memory",
      &settings.micro_batch_tokens, "", make_range(0));
  return table;
}

std::string SettingDefinition::format_help() const {
  std::vector<std::string_view> objectives;
  std::vector<std::string> values_by_objective;
  std::set<std::string_view> distinct_values;
  for (const std::string_view objective : get_enum_names(Objective{})) {
    const char* value = defaults.get_value(parse_enum<Objective>("objective", objective));
    if (value == nullptr) continue;
    objectives.push_back(objective);
    values_by_objective.push_back(fmt::format("{} for {}", value, objective));
    distinct_values.insert(value);
  }
  std::string help = option.help;
  if (objectives.size() < get_enum_names(Objective{}).size()) {
    help += fmt::format(" ({})", format_list(objectives));
  }
  const std::string value =
      distinct_values.size() > 1 ? format_list(values_by_objective) : format_list(distinct_values);
  return value.empty() ? help : fmt::format("{}. Default: {}", help, value);
}

}  // namespace forevec::training
