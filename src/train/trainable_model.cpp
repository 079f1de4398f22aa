#include "train/trainable_model.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "backends/torch/loader/loader.h"
#include "base/fail.h"
#include "model/adapter.h"
#include "model/tensor_map.h"
#include "runtime/calibration.h"
#include "runtime/engine_thread.h"
#include "runtime/loaded_model.h"
#include "train/shards.h"

namespace forevec::training {
namespace {

// Initializes vector i to the mean embedding of output token i, which is the teacher's input at
// that position. Shorter outputs are padded with their last token.
Matrix initialize_look_ahead(const ModelSource& source, const Architecture& architecture,
                             int look_ahead_count,
                             std::span<const libtorch::Example> sample_batch) {
  if (source.look_ahead_embeddings.row_count == look_ahead_count)
    return source.look_ahead_embeddings;
  const auto& [model_config, tensor_names] = architecture;
  const TensorMap tensors(find_shards(source.base.path, "model"));
  const Tensor& embedding_table = tensors.get(tensor_names.token_embedding + ".weight",
                                              {model_config.vocab_size, model_config.hidden_size});
  Matrix means = Matrix::zeros(look_ahead_count, model_config.hidden_size);
  for (const libtorch::Example& example : sample_batch) {
    const std::vector<Token>& output = example.output;
    for (int look_ahead_index = 0; look_ahead_index < look_ahead_count; ++look_ahead_index) {
      const Matrix row =
          embedding_table.read_rows(output[std::min<int>(look_ahead_index, output.size() - 1)], 1);
      for (int index = 0; index < row.column_count; ++index) {
        means.row(look_ahead_index)[index] +=
            row.values[index] * tensor_names.embedding_scale / sample_batch.size();
      }
    }
  }
  return means;
}

double count_weights(const ModelConfig& model_config) {
  const double attention_size =
      2.0 * (model_config.get_width(Site::attention) + model_config.get_width(Site::value));
  return model_config.hidden_size *
         ((model_config.layer_count() * (attention_size + (3.0 * model_config.mlp_size))) +
          model_config.vocab_size);
}

// Reserves half of the memory left by the weights for activations. Gradient caching repeats only
// the micro-batches that do not fit, so gradient checkpointing is enabled only if four
// maximum-length sequences do not fit.
void fit_in_memory(libtorch::TrainingConfig& training, const ModelConfig& model_config,
                   const libtorch::Device& device, const Settings& settings) {
  // Full fine-tuning adds a gradient, two Adam moments and a teacher copy per weight.
  const double bytes_per_weight = settings.lora || settings.is_values_only ? 4 : 20;
  const double device_bytes = libtorch::get_available_memory(device);
  const double activation_bytes =
      std::max(device_bytes - (bytes_per_weight * count_weights(model_config)), device_bytes / 10) /
      2;
  const auto get_token_capacity = [&] {
    return activation_bytes / libtorch::estimate_bytes_per_token(model_config, training);
  };
  training.use_gradient_checkpointing = settings.gradient_checkpointing.value_or(
      get_token_capacity() < 4.0 * settings.max_sequence_length);
  training.micro_batch_tokens = settings.micro_batch_tokens.value_or(
      std::clamp<double>(get_token_capacity(), 1, std::numeric_limits<int>::max()));
}

// Modules missing from the adapter keep their initial values. Training uses the base model's final
// norm; the adapter's channel scales are reapplied on export.
void load_adapter_weights(const std::filesystem::path& directory,
                          TrainableModel& trainable_model) try {
  libtorch::Trainer& trainer = *trainable_model.trainer;
  const auto& [model_config, tensor_names] = trainable_model.architecture;
  Adapter adapter(directory);
  TensorMap& tensors = adapter.tensors();
  trainable_model.channel_scales = adapter.read_channel_scales(model_config.hidden_size);
  for (const std::string& name :
       {tensor_names.final_norm + ".weight", tensor_names.final_norm + ".bias"}) {
    if (!trainable_model.channel_scales.empty() && tensors.contains(name))
      tensors.consume(name, {model_config.hidden_size});
  }
  for (const auto& [name, shape] : trainer.list_parameters()) {
    if (!tensors.contains(name)) continue;
    trainer.write(name, libtorch::Slot::value, tensors.consume(name, shape).read());
  }
  tensors.check_all_consumed();
} catch (const InputError&) {
  fail(
      "the adapter in {} has tensors that this run would not train, or not in that shape: train "
      "the same --modules and --rank under --tuning lora, or start from its base model",
      directory.string());
}

}  // namespace

TrainableModel make_trainable_model(const Pipeline& pipeline, const TrainOptions& options,
                                    const Settings& settings,
                                    std::span<const libtorch::Example> sample_batch) {
  const ModelSource& source = pipeline.loaded_model().source;
  const Readout& readout = pipeline.recipe().readouts.front();
  TrainableModel trainable_model{read_architecture(Json::read(source.base.path / "config.json"))};
  trainable_model.targets = select_target_modules(trainable_model.architecture, readout, settings);

  libtorch::TrainingConfig training{.objective = libtorch::Answer{},
                                    .lora = settings.lora,
                                    .optimizer = settings.optimizer,
                                    .dropout = settings.dropout,
                                    .seed = settings.sampling.seed,
                                    .ranks = options.ranks};
  for (const TargetModule& target : trainable_model.targets)
    training.modules.push_back(target.module);
  // The trainer adds InstEmb's look-ahead vectors to these zeros.
  Matrix look_ahead = Matrix::zeros(settings.look_ahead_count, pipeline.config().hidden_size);
  if (settings.objective == Objective::instemb) {
    libtorch::InstEmb instemb = settings.instemb;
    instemb.look_ahead_embeddings = initialize_look_ahead(source, trainable_model.architecture,
                                                          settings.look_ahead_count, sample_batch);
    training.objective = std::move(instemb);
  } else if (settings.objective == Objective::contrastive) {
    training.objective = libtorch::Contrastive{readout.site, readout.layers, settings.temperature};
    look_ahead = source.look_ahead_embeddings;
  }

  const libtorch::Device& device = pipeline.loaded_model().device;
  fit_in_memory(training, pipeline.config(), device, settings);
  trainable_model.precision =
      options.model.precision.value_or(settings.lora ? libtorch::get_default_precision(device)
                                                     : libtorch::get_full_tuning_precision(device));
  trainable_model.trainer = libtorch::make_trainer(
      load_model(source.base.path, std::nullopt, std::move(look_ahead)),
      {device, trainable_model.precision, pipeline.loaded_model().thread_count,
       get_calibration_tokens(pipeline.tokenizer(), pipeline.config()),
       bind_to_calling_thread(options.model.progress)},
      std::move(training));
  if (source.adapter) load_adapter_weights(*source.adapter, trainable_model);
  return trainable_model;
}

}  // namespace forevec::training
