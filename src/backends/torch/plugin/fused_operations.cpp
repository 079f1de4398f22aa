#include "backends/torch/plugin/fused_operations.h"

#include <ATen/ops/_flash_attention_forward.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/empty_like.h>
#include <ATen/ops/linear.h>

#include <algorithm>
#include <bit>
#include <utility>

namespace forevec::libtorch {
namespace {

using kernels::chunk_size;

kernels::MatrixView view_matrix(const Tensor& x) {
  if (!x.defined()) return {};
  return {x.data_ptr(), x.stride(0), x.scalar_type() == at::kFloat};
}

kernels::RmsNorm view_norm(const Norm* norm, std::int64_t width, const ModelConfig& config) {
  return {norm != nullptr ? norm->weight.const_data_ptr<float>() : nullptr, static_cast<int>(width),
          config.norm_epsilon};
}

unsigned count_chunks(const Tensor& x) { return x.size(1) / chunk_size; }

void fuse_linears(std::initializer_list<Linear*> linears) {
  Tensors weights, biases;
  int output_count = 0;
  for (Linear* linear : linears) {
    weights.push_back(linear->weight);
    if (linear->bias.defined()) biases.push_back(linear->bias);
    linear->first_output = output_count;
    output_count += linear->output_count;
  }
  const Tensor weight = at::cat(weights);
  const Tensor bias = biases.empty() ? Tensor() : at::cat(biases);
  for (Linear* linear : linears) std::tie(linear->weight, linear->bias) = std::tie(weight, bias);
}

}  // namespace

// Every family with RMS norms is pre-norm, with a gated MLP and no position embeddings.
bool supports_fused_operations(const ModelContext& context) {
  const ModelConfig& config = context.config;
  return context.use_flash_attention && config.norm_kind == NormKind::rms &&
         config.activation != Activation::gelu && config.hidden_size % chunk_size == 0 &&
         config.mlp_size % chunk_size == 0 && config.head_size % (2 * chunk_size) == 0 &&
         std::ranges::all_of(config.ropes, [](const Rope& rope) {
           return rope.long_frequencies.empty() && rope.frequencies.size() % chunk_size == 0;
         });
}

DeviceLayer fuse_projections(DeviceLayer layer) {
  fuse_linears({&layer.attention.query, &layer.attention.key, &layer.attention.value});
  fuse_linears({&layer.feed_forward.gate.value(), &layer.feed_forward.up});
  return layer;
}

FusedOperations::FusedOperations(const ModelContext& context, CudaDevice* cuda,
                                 const BatchLayout& layout, const BatchPlan& plan, Tensor indices,
                                 PrefixCursor prefix_cursor)
    : context_(context),
      config_(context.config),
      cuda_(cuda),
      layout_(layout),
      plan_(plan),
      indices_(std::move(indices)),
      prefix_cursor_(prefix_cursor) {}

template <class Kernel>
void FusedOperations::launch(const Kernel& kernel, std::int64_t item_count, unsigned lane_count) {
  if (cuda_ == nullptr) {
    for (unsigned item = 0; item < item_count; ++item) kernel(item, {});
  } else if (item_count > 0) {
    cuda_->launch(Kernel::name, &kernel, item_count, lane_count);
  }
}

const int* FusedOperations::get_indices(IndexRange range) const {
  return range.size > 0 ? indices_.const_data_ptr<int>() + range.offset : nullptr;
}

Tensor FusedOperations::allocate(std::int64_t row_count, std::int64_t column_count,
                                 at::ScalarType type) const {
  return at::empty({row_count, column_count},
                   at::dtype(type).device(context_.device_context.device));
}

bool FusedOperations::is_planned(const BatchPlan& plan, std::optional<int> window) {
  return !plan.passes.empty() && (!window || *window >= plan.max_sequence_length);
}

Tensor FusedOperations::add_and_normalize(const Activations& x, const Norm* norm,
                                          at::ScalarType type) {
  const Tensor& values = x.values;
  Tensor output = norm != nullptr ? allocate(values.size(0), values.size(1), type) : values;
  const Tensor addend = std::exchange(x.addend, {});
  if (norm == nullptr && !addend.defined()) return output;
  launch(kernels::AddAndNormalize{view_matrix(values), view_matrix(addend), view_matrix(output),
                                  view_norm(norm, values.size(1), config_)},
         values.size(0), kernels::block_size);
  return output;
}

Tensor FusedOperations::launch_pool_rows(const Tensor& x, PoolPlan plan, float weight,
                                         at::ScalarType type) {
  Tensor output =
      allocate(plan.starts.size > 0 ? plan.starts.size - 1 : plan.rows.size, x.size(1), type);
  launch(kernels::PoolRows{view_matrix(x), view_matrix(output), get_indices(plan.rows),
                           get_indices(plan.starts), weight, count_chunks(x)},
         output.numel() / chunk_size);
  return output;
}

const Tensor& FusedOperations::evaluate(const Activations& x) {
  x.values = add_and_normalize(x, std::exchange(x.norm, nullptr), at::kFloat);
  return x.values;
}

FusedOperations::Activations FusedOperations::embed() {
  return {
      launch_pool_rows(context_.input_tables->token_embeddings(), {plan_.tokens}, 1, at::kFloat)};
}

FusedOperations::Activations FusedOperations::apply_norm(const Activations& x, const Norm& norm) {
  return {.values = evaluate(x), .norm = &norm};
}

FusedOperations::Input FusedOperations::prepare_linear_input(const Linear& /*layer*/,
                                                             const Activations& x,
                                                             const Norm* norm) {
  return {add_and_normalize(x, norm, at::kBFloat16)};
}

FusedOperations::Activations FusedOperations::apply_linear(const Linear& layer,
                                                           const Input& input) {
  if (!input.outputs.defined()) input.outputs = at::linear(input.values, layer.weight, layer.bias);
  return {input.outputs.narrow(1, layer.first_output, layer.output_count)};
}

FusedOperations::Activations FusedOperations::project_gate_up(const std::optional<Linear>& gate,
                                                              const Linear& up,
                                                              const Input& input) {
  const Tensor gates = apply_linear(gate.value(), input).values;
  Tensor output = allocate(gates.size(0), gates.size(1), at::kBFloat16);
  launch(kernels::ActivateGate{view_matrix(gates), view_matrix(apply_linear(up, input).values),
                               view_matrix(output), config_.activation == Activation::gelu_tanh,
                               count_chunks(output)},
         output.numel() / chunk_size);
  return {std::move(output)};
}

FusedOperations::Activations FusedOperations::apply_rope(Activations x, const Matrix& rope_table,
                                                         const RowIndices& /*rows*/) {
  x.rope_table = context_.input_tables->rope_tables()[&rope_table - layout_.rope_tables.data()];
  return x;
}

// Selected queries are scattered to all rows, so that the deepest layer needs no separate plan.
FusedOperations::Activations FusedOperations::attend(
    const Activations& queries, const RowIndices& rows, const Activations& keys,
    const Activations& values, const BatchLayout& layout, std::optional<int> window) {
  Tensors gathered_inputs;
  const auto plan_gather = [&](const Activations& x, IndexRange input_rows, IndexRange positions) {
    const std::int64_t width = x.values.size(1);
    const auto head_count = static_cast<unsigned>(width / config_.head_size);
    const bool has_rope = x.rope_table.defined();
    gathered_inputs.push_back(allocate(input_rows.size, width, at::kBFloat16));
    return kernels::GatherHeads{
        .input = view_matrix(x.values),
        .output = view_matrix(gathered_inputs.back()),
        .input_rows = get_indices(input_rows),
        .positions = get_indices(positions),
        .rotations = has_rope ? x.rope_table.const_data_ptr<float>() : nullptr,
        .frequency_count = has_rope ? static_cast<int>(x.rope_table.size(1) / 2) : 0,
        .norm = view_norm(x.norm, config_.head_size, config_),
        .head_count = head_count,
        .item_count = head_count * input_rows.size};
  };
  const bool is_partial = rows.size() < layout.rows.size();
  const bool has_plan = is_planned(plan_, window);
  const IndexRange key_rows = has_plan ? plan_.key_rows : plan_.all_rows;
  const IndexRange key_positions = has_plan ? plan_.key_positions : plan_.all_positions;
  // The keys are cached before their norm and RoPE, which the kernel applies.
  const auto [all_keys, all_values] = prefix_cursor_.append_cached_rows(keys.values, values.values);
  const kernels::GatherAttentionInputs kernel{
      plan_gather(queries, is_partial ? plan_.selection_indices : plan_.rows, plan_.positions),
      plan_gather({.values = all_keys, .norm = keys.norm, .rope_table = keys.rope_table}, key_rows,
                  key_positions),
      plan_gather({.values = all_values}, key_rows, key_positions)};
  launch(kernel, kernel.queries.item_count + (2 * std::int64_t{kernel.keys.item_count}),
         std::bit_ceil<unsigned>(config_.head_size / (2 * chunk_size)));

  Activations output;
  if (has_plan) {
    output.values = attend_in_passes(gathered_inputs[0], gathered_inputs[1], gathered_inputs[2]);
  } else {
    const auto entry = unplanned_attentions_.try_emplace(window, config_, context_.device_context,
                                                         true, layout, layout.rows, window);
    output.values = entry.first->second(gathered_inputs[0], gathered_inputs[1], gathered_inputs[2]);
  }
  return is_partial ? gather_rows(output, rows) : output;
}

Tensor FusedOperations::attend_in_passes(const Tensor& queries, const Tensor& keys,
                                         const Tensor& values) {
  const auto split_heads = [&](const Tensor& x) { return x.unflatten(1, {-1, config_.head_size}); };
  const auto slice = [&](IndexRange range) { return indices_.narrow(0, range.offset, range.size); };
  Tensor output, lse;
  for (const AttentionPass& pass : plan_.passes) {
    const bool is_first = !output.defined();
    const auto results = at::_flash_attention_forward(
        split_heads(queries), split_heads(keys), split_heads(values), slice(pass.query_starts),
        slice(pass.key_starts), pass.max_query_count, pass.max_key_count, /*dropout_p=*/0.0,
        /*is_causal=*/is_first && !config_.is_bidirectional, /*return_debug_mask=*/false,
        std::optional<double>(config_.attention_scale), std::nullopt, std::nullopt,
        is_first ? std::nullopt : std::optional(slice(pass.key_counts)));
    const Tensor partial_output = std::get<0>(results).flatten(1);
    const Tensor& partial_lse = std::get<1>(results);
    if (is_first) {
      std::tie(output, lse) = std::tie(partial_output, partial_lse);
      continue;
    }
    TORCH_CHECK(lse.dim() == 2 && lse.size(0) == config_.head_count && lse.is_contiguous(),
                "expected a log-sum-exp by head and row, but got the shape ", lse.sizes());
    const Tensor previous_lse = std::exchange(lse, at::empty_like(lse));
    launch(
        kernels::MergeAttention{view_matrix(output), view_matrix(partial_output),
                                previous_lse.const_data_ptr<float>(),
                                partial_lse.const_data_ptr<float>(), lse.mutable_data_ptr<float>(),
                                plan_.rows.size, config_.head_size, count_chunks(output)},
        output.numel() / chunk_size);
  }
  return output;
}

FusedOperations::Activations FusedOperations::add(const Activations& x, const Activations& update) {
  return {.values = evaluate(x), .addend = evaluate(update)};
}

FusedOperations::Activations FusedOperations::gather_rows(const Activations& x,
                                                          const RowIndices& /*rows*/) {
  const Tensor& values = evaluate(x);
  return {launch_pool_rows(values, {plan_.selected_rows}, 1, values.scalar_type())};
}

FusedOperations::Activations FusedOperations::pool_rows(const Activations& x,
                                                        const std::vector<PoolingIndices>& pools,
                                                        float weight) {
  return {launch_pool_rows(evaluate(x), plan_.pools.at(pools), weight, at::kFloat)};
}

}  // namespace forevec::libtorch
