#include "train/checkpoint.h"

#include <fmt/format.h>

#include <array>
#include <limits>
#include <nlohmann/json.hpp>
#include <utility>

#include "base/directory.h"
#include "base/fail.h"
#include "base/file.h"
#include "base/json.h"
#include "train/shards.h"

namespace forevec::training {
namespace {

namespace fs = std::filesystem;
using libtorch::Slot;

constexpr int format_version = 1;

constexpr auto slots = std::to_array<std::pair<const char*, Slot>>({
    {"value.", Slot::value},
    {"first_moment.", Slot::first_moment},
    {"second_moment.", Slot::second_moment},
});

[[noreturn]] void reject_resume(const fs::path& directory, std::string_view change) {
  fail("cannot resume from {}: {}. Restore that, or start again with --overwrite and no --resume",
       directory.string(), change);
}

void check_settings_match(const fs::path& directory, const OptionStrings& saved_settings,
                          const OptionStrings& current_settings) {
  const auto format_value = [](const OptionStrings& settings, const std::string& name) {
    return settings.contains(name) ? fmt::format("{:?}", settings.at(name)) : "not given";
  };
  for (const OptionStrings* settings : {&saved_settings, &current_settings}) {
    for (const auto& [name, unused] : *settings) {
      if (format_value(saved_settings, name) == format_value(current_settings, name)) continue;
      reject_resume(directory, fmt::format("--{} was {}, and is now {}", name,
                                           format_value(saved_settings, name),
                                           format_value(current_settings, name)));
    }
  }
}

}  // namespace

void write_checkpoint(const fs::path& directory, const RunFingerprint& run_fingerprint,
                      const TrainingProgress& progress, const std::string& log,
                      const libtorch::Trainer& trainer) {
  nlohmann::json state;
  state["format"] = format_version;
  state["settings"] = run_fingerprint.settings;
  state["embedder"] = run_fingerprint.embedder_digest;
  state["data"] = run_fingerprint.data_digest;
  state["steps"] = progress.step_count;
  state["seconds"] = progress.elapsed_seconds;
  state["start_up"] = progress.startup_seconds;
  if (const auto loss = progress.first_validation_loss) state["first_validation_loss"] = *loss;

  std::vector<LazyTensor> tensors;
  for (const libtorch::Parameter& parameter : trainer.list_parameters()) {
    for (const auto& [prefix, slot] : slots) {
      tensors.push_back({prefix + parameter.name, parameter.shape,
                         [&trainer, name = parameter.name, tensor_slot = slot] {
                           return trainer.read(name, tensor_slot);
                         }});
    }
  }

  AtomicDirectory target(directory);
  write_atomically(target.temporary_path() / "state.json", state.dump(2) + "\n");
  write_atomically(target.temporary_path() / "log.jsonl", log);
  write_shards(target.temporary_path(), "state", tensors);
  target.commit();
}

OptionStrings read_checkpoint_settings(const fs::path& directory) {
  const Json state = Json::read(directory / "state.json");
  if (const int version = state.get<int>("format"); version != format_version) {
    state.at("format").reject(
        fmt::format("is {}, but this forevec reads format {}", version, format_version));
  }
  OptionStrings settings;
  for (const auto& [name, value] : state.at("settings").members()) {
    settings[name] = value.as<std::string>();
  }
  // An InstEmb checkpoint without this setting was trained without the answer loss.
  if (settings.contains("views")) settings.emplace("answer-weight", "0");
  return settings;
}

CheckpointState read_checkpoint(const fs::path& directory, const RunFingerprint& run_fingerprint) {
  check_settings_match(directory, read_checkpoint_settings(directory), run_fingerprint.settings);
  const Json state = Json::read(directory / "state.json");
  if (state.get<std::string>("embedder") != run_fingerprint.embedder_digest) {
    reject_resume(directory, "the model or the recipe has changed");
  }
  if (state.get<std::string>("data") != run_fingerprint.data_digest)
    reject_resume(directory, "the data has changed");

  TrainingProgress progress{state.get<int>("steps"), state.get<double>("seconds"),
                            state.get<double>("start_up")};
  if (progress.step_count < 0) state.at("steps").reject("must not be negative");
  if (const auto loss = state.find("first_validation_loss")) {
    progress.first_validation_loss = loss->as<double>();
  }
  return {progress, read_file(directory / "log.jsonl", std::numeric_limits<std::uint32_t>::max())};
}

void restore_trainer_state(const fs::path& directory, libtorch::Trainer& trainer) {
  const Safetensors tensors(find_shards(directory, "state"));
  for (const auto& [name, shape] : trainer.list_parameters()) {
    for (const auto& [prefix, slot] : slots) {
      trainer.write(name, slot, tensors.get(prefix + name, shape).read());
    }
  }
}

}  // namespace forevec::training
