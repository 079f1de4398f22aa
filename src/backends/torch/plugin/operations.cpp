#include "backends/torch/plugin/operations.h"

#include <ATen/ops/empty.h>

#include "backends/torch/plugin/random.h"
#include "backends/torch/plugin/row_functions.h"

namespace forevec::libtorch {

ModelContext::ModelContext(ModelConfig model_config, std::shared_ptr<const Weights> model_weights,
                           const DeviceOptions& device_options)
    : config(std::move(model_config)),
      weights(std::move(model_weights)),
      device_context(device_options),
      use_flash_attention(has_flash_attention(config, device_context)),
      input_tables(std::make_shared<InputTables>(config, weights, device_context)) {}

Tensors run_decoder(const ModelContext& context, const DeviceModel& device_model,
                    const Batch& batch, const std::vector<BatchOutputRequest>& requests,
                    const YieldCallback& on_yield, PrefixCursor prefix_cursor,
                    TrainingState training_state) {
  const auto backend =
      std::make_shared<Operations>(context, batch, prefix_cursor, std::move(training_state));
  return decode(*backend, context.config, std::span(device_model.layers), device_model.final_norm,
                backend->layout(), requests, on_yield, backend->embed(batch));
}

Operations::Operations(const ModelContext& context, const Batch& batch, PrefixCursor prefix_cursor,
                       TrainingState training_state)
    : context_(context),
      config_(context.config),
      device_context_(context.device_context),
      layout_(context.input_tables->prepare_batch(batch, prefix_cursor.get_cached_token_count())),
      positions_(device_context_.upload_indices(layout_.positions)),
      prefix_cursor_(prefix_cursor),
      training_state_(std::move(training_state)) {}

Tensor Operations::embed(const Batch& batch) {
  Tensor x = context_.input_tables->embed(batch, layout_, positions_);
  if (!training_state_.look_ahead_embeddings.defined()) return x;

  RowIndices rows;
  std::vector<int> look_ahead_indices;
  for (const int row : layout_.rows) {
    if (batch.tokens[row] < config_.vocab_size) continue;
    rows.push_back(row);
    look_ahead_indices.push_back(batch.tokens[row] - config_.vocab_size);
  }
  if (rows.empty()) return x;
  return x.index_add(0, device_context_.upload_indices(rows),
                     gather_rows(training_state_.look_ahead_embeddings, look_ahead_indices));
}

Tensor Operations::apply_norm(const Tensor& x, const Norm& norm) {
  const Tensor groups = x.to(at::kFloat).reshape({-1, norm.weight.size(0)});
  return normalize(config_.norm_kind, config_.norm_epsilon, norm, groups).view(x.sizes());
}

Tensor Operations::prepare_linear_input(const Linear& /*layer*/, const Tensor& x,
                                        const Norm* norm) {
  return (norm != nullptr ? this->apply_norm(x, *norm) : x).to(device_context_.dtype);
}

Tensor Operations::apply_linear(const Linear& layer, const Tensor& input) {
  if (layer.component != LayerComponent::output || training_state_.dropout == nullptr)
    return layer(input);
  std::vector<std::uint64_t> keys;
  for (const int row : attended_rows_) {
    keys.push_back(combine_hash(training_state_.dropout_keys[layout_.segment_indices[row]],
                                layer.layer_index, layout_.positions[row]));
  }
  return (*training_state_.dropout)(layer(input), keys);
}

Tensor Operations::project_gate_up(const std::optional<Linear>& gate, const Linear& up,
                                   const Tensor& input) {
  if (!gate) return activate(config_.activation, up(input));
  const Tensor gates = (*gate)(input);
  return apply_gated_activation(config_.activation, gates, up(input));
}

Tensor Operations::apply_rope(const Tensor& x, const Matrix& rope_table, const RowIndices& rows) {
  Tensor& device_table = rope_tables_[&rope_table];
  if (!device_table.defined()) {
    const Tensor& table_by_position =
        context_.input_tables->rope_tables()[&rope_table - layout_.rope_tables.data()];
    device_table = rope_table.column_count > 0 ? device_context_.upload(rope_table)
                                               : table_by_position.index_select(0, positions_);
  }
  return rotate_heads(
      x, rows.size() < layout_.rows.size() ? gather_rows(device_table, rows) : device_table,
      config_.head_size);
}

Tensor Operations::attend(const Tensor& queries, const RowIndices& rows, const Tensor& keys,
                          const Tensor& values, const BatchLayout& layout,
                          std::optional<int> window) {
  attended_rows_ = rows;
  const auto entry = attentions_.try_emplace({rows.size(), window}, config_, device_context_,
                                             context_.use_flash_attention, layout, rows, window);
  const auto [all_keys, all_values] = prefix_cursor_.append_cached_rows(keys, values);
  return entry.first->second(queries, all_keys, all_values);
}

Tensor Operations::add(const Tensor& x, const Tensor& update) { return x.add(update); }

Tensor Operations::gather_rows(const Tensor& x, const RowIndices& rows) {
  return x.index_select(0, device_context_.upload_indices(rows));
}

Tensor Operations::pool_rows(const Tensor& x, const std::vector<PoolingIndices>& pools,
                             float weight) {
  return device_context_.average_rows(x, pools).mul(weight);
}

LayerOutputs<Operations> run_layer(Operations& backend, const LayerConfig& layer_config,
                                   const DeviceLayer& layer, const BatchLayout& layout,
                                   const RequiredOutputs& required, const Tensor& x) {
  if (!backend.uses_gradient_checkpointing())
    return forevec::run_layer<Operations>(backend, layer_config, layer, layout, required, x);

  const auto run_forward = [owner = backend.shared_from_this(), &layer_config, &layer,
                            required](const Tensor& input) {
    const auto outputs = forevec::run_layer<Operations>(*owner, layer_config, layer,
                                                        owner->layout(), required, input);
    Tensors site_outputs{outputs.value, outputs.attention, outputs.aligned, outputs.hidden};
    site_outputs.resize(static_cast<int>(required.site) + 1);
    return site_outputs;
  };
  // A placeholder for the layer's parameters, whose gradients the nested backward pass accumulates
  // directly.
  const Tensor parameter_placeholder = at::empty({0}).requires_grad_();
  Tensors site_outputs = apply_custom_function(
      {x, parameter_placeholder}, [&] { return run_forward(x); },
      [run_forward, x](const Tensors& gradients) {
        const at::AutoGradMode grad_mode(true);
        const Tensor input = x.detach().requires_grad_(x.requires_grad());
        backpropagate(run_forward(input), gradients);
        return Tensors{input.grad(), {}};
      });
  site_outputs.resize(4);
  return {site_outputs[0], site_outputs[1], site_outputs[2], site_outputs[3]};
}

}  // namespace forevec::libtorch
