#include "backends/torch/plugin/network.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/zeros.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "backends/torch/plugin/random.h"

namespace forevec::libtorch {
namespace {

// Replaces a module's frozen tensors with trainable parameters, or adds LoRA parameters to them.
struct ParameterRegistrar {
  using Kind = Parameters::Kind;

  void register_module(const Module& module, const TypedLayerWeights& weights,
                       DeviceLayer& layer) const {
    if (!is_projection(module.components[0])) {
      return visit_norms(skip_absent([&](LayerComponent component, Norm& norm) {
                           if (component == module.components[0]) register_module(module, norm);
                         }),
                         layer);
    }
    if (training_config.lora) return register_lora(module, weights, layer);

    Tensors matrices, biases;
    for (const LayerComponent component : module.components) {
      const TypedLinearWeights& source = get_linear(weights, component);
      matrices.push_back(device_context.upload(source.matrix, at::kFloat));
      if (!source.bias.empty()) biases.push_back(device_context.upload(source.bias));
    }
    matrices = parameters.add(module.name + ".weight", Kind::matrix, matrices);
    if (!biases.empty()) biases = parameters.add(module.name + ".bias", Kind::vector, biases);
    for (std::size_t i = 0; i < module.components.size(); ++i) {
      Linear& linear = get_linear(layer, module.components[i]);
      linear.weight = matrices[i];
      if (!biases.empty()) linear.bias = biases[i];
    }
  }

  void register_module(const Module& module, Norm& norm) const {
    norm.weight = parameters.add(module.name + ".weight", Kind::vector, {norm.weight})[0];
    if (!norm.bias.defined()) return;
    norm.bias = parameters.add(module.name + ".bias", Kind::vector, {norm.bias})[0];
  }

  // Initializes as PEFT does: lora_A uniform within +-1 / sqrt(inputs), and lora_B zero.
  void register_lora(const Module& module, const TypedLayerWeights& weights,
                     DeviceLayer& layer) const {
    const auto [rank, alpha] = *training_config.lora;
    Matrix initial_down =
        Matrix::zeros(rank, get_linear(weights, module.components[0]).matrix.column_count);
    const std::uint64_t key =
        combine_hash(training_config.seed, module.layer, module.components[0]);
    const float bound = 1 / std::sqrt(static_cast<float>(initial_down.column_count));
    for (std::size_t i = 0; i < initial_down.values.size(); ++i) {
      initial_down.values[i] = ((2 * hash_to_uniform(combine_hash(key, i))) - 1) * bound;
    }
    const Tensor down = parameters.add(module.name + ".lora_A.weight", Kind::matrix,
                                       {device_context.upload(initial_down)})[0];

    Tensors up_matrices;
    for (const LayerComponent component : module.components) {
      up_matrices.push_back(
          at::zeros({get_linear(layer, component).output_count, rank}, device_context.device));
    }
    up_matrices = parameters.add(module.name + ".lora_B.weight", Kind::matrix, up_matrices);
    for (std::size_t i = 0; i < module.components.size(); ++i) {
      get_linear(layer, module.components[i]).adapter =
          Linear::Adapter{down, up_matrices[i], alpha / static_cast<float>(rank)};
    }
  }

  const DeviceContext& device_context;
  const TrainingConfig& training_config;
  Parameters& parameters;
};

BatchOutputRequest make_output_request(const TrainingConfig& training_config,
                                       const ModelConfig& config) {
  const auto* contrastive = std::get_if<Contrastive>(&training_config.objective);
  if (contrastive != nullptr) return {contrastive->site, contrastive->layers};
  return {Site::hidden, {config.layer_count() - 1}};
}

}  // namespace

// The host library's kernels reach full throughput at 256 rows per thread, at which the activations
// stay in the CPU cache. LibTorch is fastest with large batches.
Network::Network(const ModelContext& context, const TrainingConfig& training_config,
                 FrozenLinearKernels* frozen_kernels, Parameters& parameters)
    : context_(context),
      training_config_(training_config),
      request_(make_output_request(training_config, context.config)),
      max_batch_rows_(frozen_kernels != nullptr ? 256 * context.device_context.thread_count
                                                : 16384) {
  const DeviceContext& device_context = context.device_context;
  const ParameterRegistrar registrar{device_context, training_config, parameters};
  const auto* instemb = std::get_if<InstEmb>(&training_config.objective);

  for (int layer_index = 0; layer_index < get_required_depth(training_config, context.config);
       ++layer_index) {
    const TypedLayerWeights weights = context.weights->read_typed_layer(layer_index);
    DeviceLayer& layer = student_.layers.emplace_back(
        load_layer(device_context, weights, layer_index, frozen_kernels));
    if (instemb != nullptr) teacher_.layers.push_back(layer);
    for (const Module& module : training_config.modules) {
      if (module.layer != layer_index || module.components[0] == LayerComponent::final_norm)
        continue;
      registrar.register_module(module, weights, layer);
    }
  }
  student_.final_norm = teacher_.final_norm =
      load_norm(device_context, context.weights->read_final_norm());
  for (const Module& module : training_config.modules) {
    if (module.components[0] == LayerComponent::final_norm)
      registrar.register_module(module, student_.final_norm);
  }

  if (instemb != nullptr) {
    look_ahead_embeddings_ =
        parameters.add("look_ahead", Parameters::Kind::look_ahead,
                       {device_context.upload(instemb->look_ahead_embeddings)})[0];
  }
  if (training_config.dropout > 0) {
    dropout_.emplace(device_context, training_config.dropout, training_config.seed,
                     context.config.hidden_size);
  }
}

Tensor Network::run_student(const std::vector<TrainingSequence>& sequences,
                            std::optional<std::int64_t> step) const {
  return run(student_, sequences, step);
}

Tensor Network::run_teacher(const std::vector<TrainingSequence>& sequences) const {
  const at::NoGradGuard no_grad;
  return run(teacher_, sequences, std::nullopt);
}

// Batches sequences of similar length, to minimize attention padding.
Tensor Network::run(const DeviceModel& device_model, const std::vector<TrainingSequence>& sequences,
                    std::optional<std::int64_t> step) const {
  const DeviceContext& device_context = context_.device_context;
  if (sequences.empty())
    return at::zeros({0, context_.config.get_width(request_.site)}, device_context.device);
  std::vector<int> order(sequences.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(
      order, {}, [&](int sequence_index) { return sequences[sequence_index].tokens.size(); });

  Tensors results;
  std::vector<int> result_offsets(sequences.size());
  int result_count = 0;
  for (auto next = order.begin(); next != order.end();) {
    Batch batch;
    BatchOutputRequest request = request_;
    TrainingState training_state{
        .look_ahead_embeddings = look_ahead_embeddings_,
        .dropout = step && dropout_ ? &*dropout_ : nullptr,
        .use_gradient_checkpointing = training_config_.use_gradient_checkpointing};
    for (; next != order.end(); ++next) {
      const TrainingSequence& sequence = sequences[*next];
      if (batch.row_count() > 0 &&
          batch.row_count() + std::ssize(sequence.tokens) > max_batch_rows_)
        break;
      result_offsets[*next] = result_count;
      result_count += static_cast<int>(sequence.pools.size());
      for (const PoolingIndices& pool : sequence.pools) {
        for (int& row : request.pools.emplace_back(pool)) row += batch.row_count();
      }
      batch.segments.push_back({batch.row_count(), static_cast<int>(sequence.tokens.size())});
      batch.tokens.insert(batch.tokens.end(), sequence.tokens.begin(), sequence.tokens.end());
      training_state.dropout_keys.push_back(combine_hash(training_config_.seed, step.value_or(0),
                                                         sequence.example_id, sequence.view_index));
    }
    results.push_back(run_decoder(context_, device_model, batch, {request}, {}, {},
                                  std::move(training_state))[0]);
  }

  std::vector<int> rows;
  for (std::size_t sequence_index = 0; sequence_index < sequences.size(); ++sequence_index) {
    for (int i = 0; i < std::ssize(sequences[sequence_index].pools); ++i)
      rows.push_back(result_offsets[sequence_index] + i);
  }
  return at::cat(results).index_select(0, device_context.upload_indices(rows));
}

}  // namespace forevec::libtorch
