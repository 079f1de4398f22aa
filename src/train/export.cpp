#include "train/export.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>
#include <string>
#include <utility>

#include "base/directory.h"
#include "model/adapter.h"
#include "model/tensor_map.h"
#include "recipe/saved_embedder.h"
#include "runtime/loaded_model.h"
#include "train/shards.h"

namespace forevec::training {
namespace {

namespace fs = std::filesystem;

std::vector<float> read_trained_parameter(const TrainableModel& trainable_model,
                                          const std::string& name) {
  return trainable_model.trainer->read(name, libtorch::Slot::value);
}

// Returns the decoder's module prefix in AutoModelForCausalLM, which may differ from the
// checkpoint's tensor names.
std::string get_decoder_prefix(const Json& config) {
  if (config.find("text_config")) return "model.language_model.";
  return config.get<std::string>("model_type") == "gpt2" ? "transformer." : "model.";
}

// Returns the final norm's weight or bias, adjusted so that the norm's output is multiplied by
// `scales`.
std::vector<float> rescale_norm_parameter(const Tensor& stored_tensor,
                                          const std::vector<float>& scales, float offset) {
  std::vector<float> values = stored_tensor.read();
  std::ranges::transform(values, scales, values.begin(), [&](float value, float scale) {
    return ((value + offset) * scale) - offset;
  });
  return values;
}

void write_adapter(const fs::path& directory, const TrainableModel& trainable_model,
                   const libtorch::Lora& lora, const SavedEmbedder& saved_embedder,
                   const fs::path& base_directory) {
  // An encoder's adapter is for AutoModel, as in sentence-transformers.
  const bool is_encoder = trainable_model.architecture.model_config.is_encoder;
  const std::string decoder_prefix =
      is_encoder ? "" : get_decoder_prefix(Json::read(base_directory / "config.json"));
  std::vector<std::string> modules;
  std::vector<std::vector<float>> values;
  std::vector<NamedTensor> tensors;
  for (const TargetModule& target : trainable_model.targets) {
    const std::string& name = target.module.name;
    modules.push_back(decoder_prefix + name);
    const std::string tensor_prefix = "base_model.model." + modules.back();
    const auto& down =
        values.emplace_back(read_trained_parameter(trainable_model, name + ".lora_A.weight"));
    tensors.push_back(
        {tensor_prefix + ".lora_A.weight", {lora.rank, std::ssize(down) / lora.rank}, down});
    auto& up =
        values.emplace_back(read_trained_parameter(trainable_model, name + ".lora_B.weight"));
    up.insert(up.begin(), static_cast<std::size_t>(target.first_row) * lora.rank, 0);
    tensors.push_back({tensor_prefix + ".lora_B.weight", {target.output_size, lora.rank}, up});
  }

  nlohmann::json config;
  Metadata metadata;
  if (const std::vector<float>& scales = trainable_model.channel_scales; !scales.empty()) {
    const TensorNames& tensor_names = trainable_model.architecture.tensor_names;
    const TensorMap tensor_map(find_shards(base_directory, "model"));
    const Shape shape{std::ssize(scales)};
    for (const auto& [suffix, offset] :
         {std::pair(".weight", tensor_names.norm_weight_offset), {".bias", 0.0F}}) {
      const std::string name = tensor_names.final_norm + suffix;
      if (!tensor_map.contains(name)) continue;
      tensors.push_back({fmt::format("base_model.model.{}{}", decoder_prefix, name), shape,
                         values.emplace_back(
                             rescale_norm_parameter(tensor_map.get(name, shape), scales, offset))});
    }
    metadata[channel_scales_key] = nlohmann::json(scales).dump();
    config["modules_to_save"] = {decoder_prefix + tensor_names.final_norm};
  }
  write_safetensors(directory / "adapter_model.safetensors", tensors, metadata);

  config["peft_type"] = "LORA";
  config["task_type"] = is_encoder ? "FEATURE_EXTRACTION" : "CAUSAL_LM";
  config["base_model_name_or_path"] = saved_embedder.model;
  if (!saved_embedder.commit.empty()) config["revision"] = saved_embedder.commit;
  config["r"] = lora.rank;
  config["lora_alpha"] = lora.alpha;
  config["target_modules"] = modules;
  config["fan_in_fan_out"] = trainable_model.architecture.tensor_names.is_transposed;
  write_atomically(directory / "adapter_config.json", config.dump(2) + "\n");
}

Shape get_stored_shape(Shape shape, const TargetModule& target, const TensorNames& tensor_names) {
  if (target.output_size > 0) shape.front() = target.output_size;
  if (tensor_names.is_transposed) std::ranges::reverse(shape);
  return shape;
}

// Returns the values of `stored_tensor` with the trained slice replaced by `trained_values`.
std::vector<float> merge_trained_values(const Tensor& stored_tensor,
                                        const std::vector<float>& trained_values,
                                        const TargetModule& target,
                                        const TensorNames& tensor_names) {
  std::vector<float> values = stored_tensor.read();
  if (target.output_size == 0) {
    const float offset =
        stored_tensor.name.ends_with(".weight") ? tensor_names.norm_weight_offset : 0;
    std::ranges::transform(trained_values, values.begin(),
                           [&](float weight) { return weight - offset; });
    return values;
  }
  const std::size_t input_size = values.size() / target.output_size;  // 1 for a bias.
  for (std::size_t index = 0; index < trained_values.size(); ++index) {
    const std::size_t output_index = target.first_row + (index / input_size);
    const std::size_t input_index = index % input_size;
    values[tensor_names.is_transposed ? (input_index * target.output_size) + output_index
                                      : (output_index * input_size) + input_index] =
        trained_values[index];
  }
  return values;
}

// Writes all weights under the base model's tensor names, in f32, because bf16 would round away
// small updates.
void write_weights(const fs::path& directory, const TrainableModel& trainable_model,
                   const fs::path& base_directory) {
  const TensorMap tensor_map(find_shards(base_directory, "model"));
  std::map<std::string, LazyTensor> tensors;
  for (const auto& [name, tensor] : tensor_map.files().tensors()) {
    // Skips the non-float attention masks saved by old Transformers versions.
    if (tensor.dtype != "F32" && tensor.dtype != "F16" && tensor.dtype != "BF16") continue;
    const Tensor& validated_tensor = tensor_map.files().get(name, tensor.shape);
    tensors[name] = {name, tensor.shape, [&validated_tensor] { return validated_tensor.read(); }};
  }
  const TensorNames& tensor_names = trainable_model.architecture.tensor_names;
  std::map<std::string, Shape> shapes;
  for (const auto& [name, shape] : trainable_model.trainer->list_parameters()) shapes[name] = shape;
  for (const TargetModule& target : trainable_model.targets) {
    for (const std::string& name : {target.module.name + ".weight", target.module.name + ".bias"}) {
      if (!shapes.contains(name)) continue;
      const Tensor& stored_tensor =
          tensor_map.get(name, get_stored_shape(shapes.at(name), target, tensor_names));
      tensors.at(stored_tensor.name).load_values = [&, name] {
        return merge_trained_values(stored_tensor, read_trained_parameter(trainable_model, name),
                                    target, tensor_names);
      };
    }
  }
  std::vector<LazyTensor> tensor_list;
  for (auto& [name, tensor] : tensors) tensor_list.push_back(std::move(tensor));
  write_shards(directory, "model", tensor_list);
}

}  // namespace

void save_trained_embedder(const Pipeline& pipeline, const TrainableModel& trainable_model,
                           const Settings& settings, const TrainOptions& options,
                           const std::vector<fs::path>& log_files) {
  const ModelSource& source = pipeline.loaded_model().source;
  SavedEmbedder saved_embedder = pipeline.to_saved_embedder();
  if (settings.objective == Objective::instemb) {
    saved_embedder.look_ahead_embeddings = {settings.look_ahead_count,
                                            pipeline.config().hidden_size,
                                            read_trained_parameter(trainable_model, "look_ahead")};
  }
  if (!settings.lora) {
    saved_embedder.files = find_tokenizer_files(source.tokenizer);
    saved_embedder.files.push_back(source.base.path / "config.json");
  }
  saved_embedder.files.insert(saved_embedder.files.end(), log_files.begin(), log_files.end());
  save_embedder(options.output, saved_embedder, options.overwrite, [&](const fs::path& directory) {
    if (!settings.lora) return write_weights(directory, trainable_model, source.base.path);
    write_adapter(directory, trainable_model, *settings.lora, saved_embedder, source.base.path);
  });
}

}  // namespace forevec::training

std::string forevec::TrainResult::json() const {
  nlohmann::json json;
  json["output"] = repair_utf8(output.string());
  json["steps"] = step_count;
  json["examples"] = example_count;
  json["seconds"] = seconds;
  json["first_validation_loss"] = first_validation_loss;
  json["validation_loss"] = validation_loss;
  return json.dump();
}
