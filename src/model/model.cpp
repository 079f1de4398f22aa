#include "model/model.h"

#include <algorithm>
#include <ranges>
#include <utility>
#include <vector>

#include "base/digest.h"
#include "base/fail.h"
#include "base/file.h"
#include "base/weight_formats.h"
#include "model/checkpoint.h"
#include "model/config.h"

namespace forevec {
namespace fs = std::filesystem;
namespace {

fs::path find_weights(const fs::path& directory) {
  std::error_code error;
  for (const char* name : {"model.safetensors", "model.safetensors.index.json"}) {
    if (fs::exists(directory / name, error)) return directory / name;
  }
  std::vector<std::string> files;
  for (const auto& entry : fs::directory_iterator(directory, error)) files.push_back(entry.path());
  if (error) fail("cannot open the model directory {}: {}", directory.string(), error.message());
  reject_unsupported_weight_formats(directory.string(), files);
  fail("{} has neither model.safetensors nor model.safetensors.index.json", directory.string());
}

struct ConfigFile {
  Architecture architecture;
  std::string digest;  // The digest of the parsed bytes.
};

ConfigFile read_config_file(const fs::path& directory) {
  const fs::path path = directory / "config.json";
  if (std::error_code error; !fs::exists(path, error)) {
    find_weights(directory);  // Its error is more specific than "config.json is missing".
  }
  const std::string text = read_file(path, Json::max_size);
  return {read_architecture(Json::parse(text, path.string())), compute_digest(text)};
}

// The base model's config.json decides how the model runs, so an adapter's must not contradict it.
void require_matching_config(const fs::path& adapter_directory, const ModelConfig& base_config) {
  const fs::path path = adapter_directory / "config.json";
  if (!fs::exists(path)) return;
  const Json config = Json::read(path);
  if (!config.find("model_type")) return;  // Not a Transformers configuration.
  const ModelConfig adapter_config = read_unquantized_architecture(config).model_config;
  const auto get_windows = [](const ModelConfig& model_config) {
    return model_config.layers | std::views::transform(&LayerConfig::window);
  };
  if (adapter_config.is_bidirectional != base_config.is_bidirectional ||
      !std::ranges::equal(get_windows(adapter_config), get_windows(base_config)) ||
      !std::ranges::equal(adapter_config.ropes, base_config.ropes, {}, &Rope::frequencies,
                          &Rope::frequencies)) {
    fail(
        "{} differs from the base model's config.json in its layers, attention mask or RoPE, so "
        "the adapter is ambiguous; remove that file to run the base model's settings, or merge the "
        "adapter with PEFT's merge_and_unload() and use the saved model",
        path.string());
  }
}

}  // namespace

ModelConfig read_model_config(const fs::path& directory) {
  return read_config_file(directory).architecture.model_config;
}

Model load_model(const fs::path& directory, const std::optional<fs::path>& adapter_directory,
                 Matrix look_ahead_embeddings) {
  const auto [architecture, config_digest] = read_config_file(directory);
  if (look_ahead_embeddings.row_count > 0 &&
      look_ahead_embeddings.column_count != architecture.model_config.hidden_size) {
    fail("the look-ahead vectors have {} values, but the model in {} takes {}",
         look_ahead_embeddings.column_count, directory.string(),
         architecture.model_config.hidden_size);
  }
  if (adapter_directory) require_matching_config(*adapter_directory, architecture.model_config);
  TensorMap tensors(find_weights(directory));
  const auto checkpoint = std::make_shared<Checkpoint>(
      architecture, config_digest, std::move(tensors),
      adapter_directory ? std::optional(Adapter(*adapter_directory)) : std::nullopt,
      std::move(look_ahead_embeddings));
  Model model{architecture.model_config, checkpoint,
              [checkpoint] { return checkpoint->read_classification_head(); }};
  model.config.relative_attention_bias = checkpoint->read_relative_attention_bias();
  return model;
}

}  // namespace forevec
