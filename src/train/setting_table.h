#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/option.h"
#include "train/settings.h"

namespace forevec::training {

// Adds the options from which `read_settings` derives the other members of Settings.
struct ParsedSettings : Settings {
  bool is_full_tuning = false;
  libtorch::Lora lora_options;
  std::string views;
  std::optional<std::string> teacher_answers_path;
  TeacherAnswerSettings teacher_answer_options;
};

// A setting's default for each objective: null if it does not apply, "" if it has no default. They
// are text because checkpoints store and compare the text of every setting.
class SettingDefaults {
 public:
  SettingDefaults(const char* common) : SettingDefaults(common, common, common) {}
  SettingDefaults(const char* instemb, const char* contrastive, const char* answer)
      : instemb_(instemb), contrastive_(contrastive), answer_(answer) {}

  [[nodiscard]] const char* get_value(Objective objective) const {
    if (objective == Objective::instemb) return instemb_;
    return objective == Objective::contrastive ? contrastive_ : answer_;
  }

 private:
  const char* instemb_;
  const char* contrastive_;
  const char* answer_;
};

struct SettingDefinition {
  std::string_view section;
  Option option;
  SettingDefaults defaults;

  // Returns the key in OptionStrings.
  [[nodiscard]] std::string get_name() const { return option.get_long_name().substr(2); }

  // Appends the objectives and defaults to `option.help`.
  [[nodiscard]] std::string format_help() const;
};

// The targets of the returned options are members of `settings`.
std::vector<SettingDefinition> make_setting_table(ParsedSettings& settings);

// Settings in this section may change when a run is resumed.
constexpr std::string_view runtime_section = "Running";

}  // namespace forevec::training
