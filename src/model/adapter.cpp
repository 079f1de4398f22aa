#include "model/adapter.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <string_view>

#include "base/fail.h"
#include "base/weight_formats.h"
#include "model/config.h"
#include "model/families/family.h"
#include "model/model.h"

namespace forevec {
namespace fs = std::filesystem;
namespace {

bool is_one_of(std::string_view text, std::initializer_list<std::string_view> choices) {
  return std::ranges::find(choices, text) != choices.end();
}

bool is_supported_setting(std::string_view key, const std::string& value) {
  if (key == "peft_type") return value == R"("LORA")";
  // Other initializations, such as PiSSA, also modify the base model's weights.
  if (key == "init_lora_weights") {
    return is_one_of(value, {"true", "false", R"("gaussian")", R"("eva")", R"("orthogonal")"});
  }
  const bool is_applied =
      is_one_of(key, {"r", "lora_alpha", "use_rslora", "use_dora", "auto_mapping"});
  const bool is_implied_by_tensors =
      is_one_of(key, {"target_modules", "exclude_modules", "layers_to_transform", "layers_pattern",
                      "modules_to_save", "bias", "fan_in_fan_out"});
  const bool has_no_effect = is_one_of(
      key, {"base_model_name_or_path", "revision", "task_type", "peft_version", "inference_mode",
            "lora_dropout", "eva_config", "megatron_core", "qalora_group_size", "runtime_config"});
  const bool is_disabled = is_one_of(value, {"null", "false", "{}", "[]"});
  return is_applied || is_implied_by_tensors || has_no_effect || is_disabled;
}

Json read_config(const fs::path& directory) {
  Json config = Json::read(directory / "adapter_config.json");
  const auto validate_setting = [](std::string_view key, const Json& value) {
    if (is_supported_setting(key, value.format_excerpt())) return;
    value.reject(
        fmt::format("is {}, which forevec cannot merge; merge the adapter with PEFT's "
                    "merge_and_unload(), and use the saved model",
                    value.format_excerpt()));
  };
  validate_setting("peft_type", config.at("peft_type"));
  for (const auto& [key, value] : config.members()) validate_setting(key, value);

  // LLM2Vec trains adapters on a bidirectional class, while the base model's config is causal.
  if (fs::exists(directory / "config.json"))
    require_no_remote_code(Json::read(directory / "config.json"));
  if (const auto mapping = config.find("auto_mapping")) {
    if (const auto name = mapping->find("base_model_class")) require_transformers_class(*name);
  }
  return config;
}

float read_scale(const Json& config, int rank) {
  const double divisor = config.get("use_rslora", false) ? std::sqrt(rank) : rank;
  return static_cast<float>(config.get("lora_alpha", 8.0F) / divisor);
}

fs::path find_adapter_weights(const fs::path& directory) {
  fs::path path = directory / "adapter_model.safetensors";
  std::error_code error;
  if (!fs::exists(path, error) && fs::exists(directory / "adapter_model.bin", error)) {
    reject_unsupported_weight_formats(directory.string(), {"adapter_model.bin"});
  }
  return path;
}

Matrix scale_matrix(Matrix matrix, float scale) {
  for (float& value : matrix.values) value *= scale;
  return matrix;
}

}  // namespace

void LowRankUpdate::add_row(int index, std::span<float> row) const {
  for (int rank_index = 0; rank_index < left.column_count; ++rank_index) {
    const float weight = left.row(index)[rank_index];
    const auto addend = right.row(rank_index);
    for (std::size_t column = 0; column < row.size(); ++column)
      row[column] += weight * addend[column];
  }
}

void LinearUpdate::merge(int first_row, Matrix& weights) const {
  const LowRankUpdate update{scale_matrix(left.read_rows(first_row, weights.row_count), scale),
                             right.read_matrix()};
  const std::vector<float> target_norms = magnitudes ? magnitudes->read() : std::vector<float>();
  for (int index = 0; index < weights.row_count; ++index) {
    const auto row = weights.row(index);
    update.add_row(index, row);
    if (!magnitudes) continue;
    const double norm = std::sqrt(std::inner_product(row.begin(), row.end(), row.begin(), 0.0));
    const auto factor = static_cast<float>(target_norms[first_row + index] / norm);
    for (float& value : row) value *= factor;
  }
}

Adapter::Adapter(const fs::path& directory) : Adapter(directory, read_config(directory)) {}

Adapter::Adapter(const fs::path& directory, const Json& config)
    : rank_(read_size(config, "r", 8)),
      scale_(read_scale(config, rank_)),
      use_dora_(config.get("use_dora", false)),
      tensors_(find_adapter_weights(directory)) {}

std::optional<LinearUpdate> Adapter::load_linear(const std::string& module, int output_count,
                                                 int input_count) {
  if (!tensors_.contains(module + ".lora_A.weight")) return std::nullopt;
  LinearUpdate update{.left = tensors_.consume(module + ".lora_B.weight", {output_count, rank_}),
                      .right = tensors_.consume(module + ".lora_A.weight", {rank_, input_count}),
                      .scale = scale_};
  if (use_dora_)
    update.magnitudes = tensors_.consume(module + ".lora_magnitude_vector", {output_count});
  return update;
}

std::optional<LowRankUpdate> Adapter::load_embedding(const std::string& module, int row_count,
                                                     int column_count) {
  if (!tensors_.contains(module + ".lora_embedding_A")) return std::nullopt;
  if (use_dora_) {
    fail("{} applies DoRA to embeddings, which forevec cannot merge; use PEFT's merge_and_unload()",
         tensors_.files().path().string());
  }
  const Tensor left = tensors_.consume(module + ".lora_embedding_A", {rank_, row_count});
  const Tensor right = tensors_.consume(module + ".lora_embedding_B", {column_count, rank_});
  return LowRankUpdate{scale_matrix(left.read_columns(0, row_count), scale_),
                       right.read_columns(0, rank_)};
}

std::vector<float> Adapter::read_channel_scales(int channel_count) const {
  const Safetensors& file = tensors_.files();
  if (!file.metadata().contains(channel_scales_key)) return {};
  const Json list = Json::parse(file.metadata().at(channel_scales_key),
                                fmt::format("{}'s {}", file.path().string(), channel_scales_key));
  auto scales = list.as_list<float>();
  if (std::ssize(scales) != channel_count || std::ranges::min(scales) <= 0) {
    list.reject(fmt::format("must be {} positive numbers", channel_count));
  }
  return scales;
}

std::string Adapter::compute_digest() const {
  return fmt::format("{} {} {}", tensors_.files().compute_digest(), scale_, use_dora_);
}

AdapterBase read_adapter_base(const fs::path& adapter_directory) {
  const Json config = read_config(adapter_directory);
  return {config.get<std::string>("base_model_name_or_path", ""),
          config.get<std::string>("revision", "")};
}

}  // namespace forevec
