#include "backends/cpu/operations.h"

#include <algorithm>
#include <cstring>
#include <ranges>
#include <utility>

#include "backends/cpu/workers.h"
#include "model/backend.h"

namespace forevec::cpu {
namespace {

static_assert(Backend<Operations>);

constexpr int rows_per_task = 4;

// Where each run of query rows starts, and at the end their number. A run fills whole vectors, and
// has enough queries to pay for gathering their keys: so short segments with a common block of keys
// form one run. An encoder has a task for every head, so its runs can hold a whole text.
std::vector<int> split_query_runs(std::span<const std::span<const int>> key_rows, int head_count,
                                  bool is_encoder) {
  constexpr int segment_overhead = 7;  // In rows. Each segment has its own tile of queries.
  const int max_run_length = is_encoder ? 528 : 48 * ceil_div(5, head_count);
  const auto shares_key_block = [](std::span<const int> left, std::span<const int> right) {
    return std::min(left.size(), right.size()) >= key_block_size &&
           left[key_block_size - 1] == right[key_block_size - 1];
  };
  std::vector<int> starts;
  int first_row = 0;
  int run_length = 0;
  for (const auto segment : std::views::chunk_by(key_rows, is_same_sequence)) {
    const int row_count = static_cast<int>(segment.size());
    run_length += row_count + segment_overhead;
    if (first_row == 0 || run_length > max_run_length ||
        !shares_key_block(key_rows[first_row - 1], segment.front())) {
      for (int offset = 0; offset < row_count; offset += max_run_length) {
        starts.push_back(first_row + offset);
      }
      run_length = row_count + segment_overhead;
    }
    first_row += row_count;
  }
  starts.push_back(first_row);
  return starts;
}

}  // namespace

Operations::Operations(const ModelConfig& config, Workspace& workspace, YieldCallback on_yield)
    : config_(config), workspace_(workspace), on_yield_(std::move(on_yield)) {}

void Operations::run_in_slices(int task_count, int slice_size,
                               const std::function<void(int, int)>& function) const {
  for (int first_task = 0; first_task < task_count; first_task += slice_size) {
    if (first_task > 0 && on_yield_) on_yield_();
    parallel_for(workspace_.thread_count, std::min(slice_size, task_count - first_task),
                 [&](int task, int worker_index) { function(first_task + task, worker_index); });
  }
}

void Operations::for_each_row(int row_count, const std::function<void(int, int)>& function) const {
  parallel_for(workspace_.thread_count, ceil_div(row_count, rows_per_task),
               [&](int task, int worker_index) {
                 const int end = std::min(row_count, (task + 1) * rows_per_task);
                 for (int row = task * rows_per_task; row < end; ++row) function(row, worker_index);
               });
}

Activations Operations::embed(const Weights& weights, const Batch& batch,
                              const BatchLayout& layout) {
  const auto tokens = std::span(batch.tokens).last(layout.rows.size());
  Activations x(workspace_.buffers, static_cast<int>(tokens.size()), config_.hidden_size);
  const int first_row = batch.row_count() - x.row_count();
  for_each_row(x.row_count(), [&](int row, int) {
    weights.embed(tokens[row], layout.positions[row], x[row],
                  batch.get_token_type(first_row + row));
  });
  return x;
}

Activations Operations::apply_norm(const Activations& x, const Norm& norm) {
  Activations output(workspace_.buffers, x.row_count(), x.width());
  for_each_row(x.row_count(), [&](int row, int) {
    normalize(config_.norm_kind, config_.norm_epsilon, norm, x[row], output[row].data());
  });
  return output;
}

Operations::Input Operations::prepare_linear_input(const Linear& layer, const Activations& x,
                                                   const Norm* norm) {
  Input input{.row_count = x.row_count(), .channel_count = round_up(x.width(), block_size)};
  layer_precision_ = layer.is_f32_fallback ? Precision::f32 : workspace_.precision;
  const GemmKernel& gemm_kernel = workspace_.get_gemm_kernel(layer_precision_, 0);
  input.row_size = gemm_kernel.get_row_size(input.channel_count);
  const std::size_t padding_row_count = round_up(input.row_count, row_multiple) - input.row_count;
  input.values = workspace_.buffers.acquire((input.row_count + padding_row_count) * input.row_size);
  std::memset(&input.values[input.row_count * input.row_size], 0,
              padding_row_count * input.row_size);
  input.scales = workspace_.buffers.acquire(input.row_count * sizeof(RowScale));

  Activations scratch(workspace_.buffers, workspace_.thread_count, input.channel_count);
  for_each_row(x.row_count(), [&](int row, int worker_index) {
    const std::span<float> values = scratch[worker_index];
    std::span<const float> padded_row = values;
    if (norm != nullptr) {
      normalize(config_.norm_kind, config_.norm_epsilon, *norm, x[row], values.data());
    } else if (x.width() < input.channel_count) {
      std::ranges::copy(x[row], values.begin());
    } else {
      padded_row = x[row];
    }
    std::ranges::fill(values.subspan(x.width()), 0.0F);

    std::byte* output = &input.values[row * input.row_size];
    if (layer_precision_ == Precision::int8) {
      const auto& [sink, sink_projection, smoothing_factors] = layer.transform;
      const float sink_coefficient = dot(padded_row, sink_projection.data());
      const float max_abs = smooth_and_rotate(padded_row, sink_coefficient, sink.data(),
                                              smoothing_factors.data(), values.data());
      const float scale = compute_int8_scale(max_abs, gemm_kernel.get_min_input_scale(values));
      quantize(values, 1 / scale, reinterpret_cast<std::uint8_t*>(output));
      reinterpret_cast<RowScale*>(input.scales.get())[row] = {.scale = scale,
                                                              .sink_coefficient = sink_coefficient};
    } else {
      store_floats(padded_row, get_input_element_size(layer_precision_), output);
    }
  });
  return input;
}

// Consecutive tasks share input rows, which stay in the CPU cache while the weights are streamed.
Activations Operations::for_each_tile(const Linear& layer, const Input& input,
                                      const std::function<void(const TileTask&)>& function) {
  Activations output(workspace_.buffers, input.row_count, layer.output_count);
  const int tile_row_count =
      round_up(ceil_div(input.row_count, ceil_div(input.row_count, tile_rows)), row_multiple);
  const int tile_count = static_cast<int>(layer.epilogues.size());
  const int slice_size = ceil_div(workspace_.get_token_budget(), tile_row_count) * tile_count;
  run_in_slices(ceil_div(input.row_count, tile_row_count) * tile_count, slice_size,
                [&](int task, int worker_index) {
                  const int first_row = task / tile_count * tile_row_count;
                  const int tile_index = task % tile_count;
                  float* tile_origin =
                      &output[first_row][static_cast<std::size_t>(tile_index) * tile_columns];
                  function({first_row,
                            tile_index,
                            worker_index,
                            {tile_origin, std::min(tile_row_count, input.row_count - first_row),
                             output.stride()}});
                });
  return output;
}

Accumulators Operations::multiply(const Linear& layer, const Input& input, const TileTask& task,
                                  int buffer_index) {
  float* accumulators = workspace_.accumulators[(2 * task.worker_index) + buffer_index].data();
  const std::size_t tile_size = layer.tiles.size() / layer.epilogues.size();
  workspace_.get_gemm_kernel(layer_precision_, task.worker_index)
      .multiply(task.output.row_count, input.channel_count,
                &input.values[task.first_row * input.row_size],
                &layer.tiles[task.tile_index * tile_size], accumulators);
  const auto* scales = reinterpret_cast<const RowScale*>(input.scales.get()) + task.first_row;
  return {accumulators, layer_precision_ == Precision::int8 ? scales : nullptr,
          &layer.epilogues[task.tile_index]};
}

Activations Operations::apply_linear(const Linear& layer, const Input& input) {
  return for_each_tile(layer, input, [&](const TileTask& task) {
    apply_epilogue(multiply(layer, input, task, 0), task.output);
  });
}

Activations Operations::project_gate_up(const std::optional<Linear>& gate, const Linear& up,
                                        const Input& input) {
  return for_each_tile(up, input, [&](const TileTask& task) {
    const auto gate_accumulators =
        gate ? std::optional(multiply(*gate, input, task, 1)) : std::nullopt;
    activate_tile(config_.activation, gate_accumulators, multiply(up, input, task, 0), task.output);
  });
}

Activations Operations::apply_rope(Activations x, const Matrix& rope_table,
                                   const RowIndices& rows) {
  for_each_row(x.row_count(), [&](int row, int) {
    rotate_heads(rope_table.row(rows[row]), config_.head_size, x[row]);
  });
  return x;
}

Activations Operations::attend(const Activations& queries, const RowIndices& rows,
                               const Activations& keys, const Activations& values,
                               const BatchLayout& layout, std::optional<int> window) {
  Activations output(workspace_.buffers, queries.row_count(), queries.width());
  std::vector<int> positions;
  std::vector<std::span<const int>> key_rows;
  for (const int row : rows) {
    positions.push_back(layout.positions[row]);
    key_rows.emplace_back(layout.key_rows[layout.segment_indices[row]]);
  }
  const int group_size = config_.head_count / config_.kv_head_count;
  const std::vector<int> starts = split_query_runs(key_rows, group_size, config_.is_encoder);
  const int run_count = static_cast<int>(starts.size()) - 1;
  const int window_extent = std::min(window.value_or(keys.row_count()), keys.row_count()) - 1;

  // Tasks are slow for a long text, so a slice has only two per thread.
  const int task_count = config_.kv_head_count * run_count;
  const bool is_long = std::ranges::max(positions) >= workspace_.get_token_budget();
  run_in_slices(task_count, is_long ? 2 * workspace_.thread_count : task_count, [&](int task, int) {
    // Causal runs share a head's keys, and late rows see the most, so they start first. An
    // encoder's runs share nothing, so a thread stays on the rows that it wrote.
    const int run_index =
        config_.is_encoder ? task / config_.kv_head_count : run_count - 1 - (task % run_count);
    const std::size_t head_index =
        config_.is_encoder ? task % config_.kv_head_count : task / run_count;
    const int first_query = starts[run_index];
    const int row_count = starts[run_index + 1] - first_query;
    const std::size_t head_offset = head_index * config_.head_size;
    const float* bias = nullptr;
    if (!config_.relative_attention_bias.empty()) {
      const std::size_t bias_size = (2 * config_.max_position_embeddings) - 1;
      bias = &config_.relative_attention_bias[(head_index * bias_size) + (bias_size / 2)];
    }
    cpu::attend({.queries = &queries[first_query][head_offset * group_size],
                 .outputs = &output[first_query][head_offset * group_size],
                 .query_stride = queries.stride(),
                 .positions = std::span(positions).subspan(first_query, row_count),
                 .head_count = group_size,
                 .keys = &keys[0][head_offset],
                 .values = &values[0][head_offset],
                 .key_stride = keys.stride(),
                 .key_rows = std::span(key_rows).subspan(first_query, row_count),
                 .head_size = config_.head_size,
                 .scale = config_.attention_scale,
                 .softcap = config_.attention_softcap,
                 .window_left = window_extent,
                 .window_right = config_.is_bidirectional ? window_extent : 0,
                 .use_int16 = layer_precision_ != Precision::f32,
                 .relative_bias = bias});
  });
  return output;
}

Activations Operations::add(Activations x, const Activations& update) {
  for_each_row(x.row_count(), [&](int row, int) { accumulate(1, update[row], x[row].data()); });
  return x;
}

Activations Operations::gather_rows(const Activations& x, const RowIndices& rows) {
  Activations output(workspace_.buffers, static_cast<int>(rows.size()), x.width());
  for_each_row(output.row_count(),
               [&](int row, int) { std::ranges::copy(x[rows[row]], output[row].begin()); });
  return output;
}

Activations Operations::pool_rows(const Activations& x, const std::vector<PoolingIndices>& pools,
                                  float weight) {
  Activations output(workspace_.buffers, static_cast<int>(pools.size()), x.width());
  for_each_row(output.row_count(), [&](int index, int) {
    std::ranges::fill(output[index], 0.0F);
    const float row_weight = weight / static_cast<float>(pools[index].size());
    for (const int row : pools[index]) accumulate(row_weight, x[row], output[index].data());
  });
  return output;
}

}  // namespace forevec::cpu
