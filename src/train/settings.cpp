#include "train/settings.h"

#include <algorithm>
#include <string_view>

#include "ffi/utf8.h"
#include "recipe/enum_names.h"
#include "train/setting_table.h"

namespace forevec::training {
namespace {

// The recipe part of the preset is in recipes.cpp.
OptionStrings get_paper_preset(Objective objective) {
  if (objective == Objective::contrastive) {
    return {{"learning-rate", "1e-4"}, {"batch-size", "1024"}};
  }
  return {{"tuning", "full"},
          {"learning-rate", "5e-6"},
          {"eos", "on"},
          {"output-template", "plain"},
          {"close-output", "off"},
          {"order", "shuffled"},
          {"together", "1"},
          {"restate", "0"},
          {"level-channels", "off"},
          {"batch-size", "32"},
          {"temperature", "0.05"}};
}

// Without the answer loss, one readout serves calls with and without an instruction. These
// settings keep it useful for plain similarity.
OptionStrings get_defaults_without_answer_loss() {
  return {{"views", "1,2,3,4"},    {"dropout", "0.1"},        {"temperature", "0.02"},
          {"look-ahead", "8"},     {"distill-weight", "0.3"}, {"restate", "0.33"},
          {"level-channels", "on"}};
}

// Leaves the members that have no entry in `values` at their initial values.
ParsedSettings parse_settings(Objective objective, OptionStrings values) {
  ParsedSettings settings;
  settings.objective = objective;
  for (const SettingDefinition& definition : make_setting_table(settings)) {
    const auto entry = values.extract(definition.get_name());
    if (!entry) continue;
    const std::string name = definition.option.get_long_name();
    if (definition.defaults.get_value(objective) == nullptr) {
      fail("{} does not apply to `train {}`; leave it out", name, get_enum_name(objective));
    }
    require_utf8(entry.mapped(), name);
    parse_option_value(definition.option, name, entry.mapped());
    if (definition.section != runtime_section) {
      settings.resume_invariant_options[entry.key()] = entry.mapped();
    }
  }
  if (!values.empty()) fail("training has no setting {:?}", values.begin()->first);
  return settings;
}

// Returns the value that replaces InstEmb's default --answer-weight, if any.
std::optional<std::string> get_implied_answer_weight(const Settings& requested,
                                                     const InitialState& initial_state) {
  if (requested.is_paper_preset || requested.reconstruction_fraction > 0 ||
      requested.rescale_channels || requested.append_eos) {
    return "0";
  }
  if (initial_state.checkpoint_answer_weight) return initial_state.checkpoint_answer_weight;
  if (!initial_state.has_lm_head || initial_state.has_look_ahead_without_answer_readout ||
      initial_state.has_positions_override) {
    return "0";
  }
  return std::nullopt;
}

// Insertion never overwrites, so values inserted earlier take precedence.
OptionStrings apply_defaults(Objective objective, OptionStrings values,
                             const InitialState& initial_state) {
  if (parse_settings(objective, values).is_paper_preset) values.merge(get_paper_preset(objective));
  ParsedSettings requested = parse_settings(objective, values);
  if (requested.is_full_tuning) {
    if (values.contains("rank") || values.contains("alpha")) {
      fail("--rank and --alpha need --tuning lora");
    }
    if (requested.rescale_channels) fail("--level-channels needs --tuning lora");
    values.emplace("learning-rate", "2e-5");
  }
  if (!requested.limits.minutes && !requested.limits.steps) values.emplace("epochs", "1");
  values.insert(initial_state.inherited_options.begin(), initial_state.inherited_options.end());
  if (objective == Objective::instemb) {
    // An embedder with its own default instruction never uses the general instruction.
    if (requested.instruction) values.emplace("restate", "0");
    // Without dropout, view 2 would equal view 1.
    if (requested.views.contains('2')) values.emplace("dropout", "0.1");
    if (const auto weight = get_implied_answer_weight(requested, initial_state)) {
      values.emplace("answer-weight", *weight);
    }
    if (values.contains("answer-weight") &&
        parse_settings(objective, values).instemb.answer_weight == 0) {
      values.merge(get_defaults_without_answer_loss());
    }
  }
  for (const SettingDefinition& definition : make_setting_table(requested)) {
    const char* value = definition.defaults.get_value(objective);
    if (value != nullptr && *value != '\0') values.emplace(definition.get_name(), value);
  }
  return values;
}

void resolve_instemb_settings(ParsedSettings& settings) {
  const std::string& views = settings.views;
  const auto has_view = [&](char view) { return views.contains(view); };
  if (views != "none" && (views.find_first_not_of("1234,") != std::string::npos ||
                          std::ranges::count_if(std::string_view("1234"), has_view) < 2)) {
    fail("--views is {:?}, but must be two or more of 1,2,3,4, or none", views);
  }
  libtorch::InstEmb& instemb = settings.instemb;
  instemb.temperature = settings.temperature;
  instemb.use_student_view = has_view('1');
  instemb.use_dropout_view = has_view('2');
  instemb.use_teacher_view = has_view('3');
  instemb.use_output_view = has_view('4');
  if (instemb.answer_weight == 0) return;

  if (settings.reconstruction_fraction > 0) fail("--restate needs --answer-weight 0");
  // Rescaled channels would change the answer distribution.
  if (settings.rescale_channels) fail("--level-channels needs --answer-weight 0");
  settings.sampling.instruction_group_size = 4;
}

}  // namespace

Settings read_settings(Objective objective, const OptionStrings& overrides,
                       const InitialState& initial_state) {
  ParsedSettings settings =
      parse_settings(objective, apply_defaults(objective, overrides, initial_state));
  if (objective == Objective::instemb) resolve_instemb_settings(settings);
  if (settings.is_full_tuning) {
    settings.rescale_channels = false;
  } else {
    settings.lora = settings.lora_options;
  }
  settings.requires_source_column = overrides.contains("source-column");
  if (settings.teacher_answers_path) {
    settings.teacher_answers = settings.teacher_answer_options;
    settings.teacher_answers->path = *settings.teacher_answers_path;
  } else if (overrides.contains("column") || overrides.contains("id-column")) {
    fail("--column and --id-column need --answers");
  }
  return settings;
}

}  // namespace forevec::training
