#include "backends/torch/plugin/fused_decoder.h"

#include <algorithm>
#include <utility>

namespace forevec::libtorch {
namespace {

// Up to this size, launching the kernels takes longer than running them.
constexpr int max_graph_rows = 1024;
constexpr int graph_row_step = 16;
constexpr std::size_t max_graph_count = 256;

// Appends a dummy sequence, so that batches of similar size share a graph.
void pad_batch(Batch& batch, int uncached_row_count) {
  const int row_count = graph_row_step - (uncached_row_count % graph_row_step);
  batch.segments.push_back({.first_row = batch.row_count(), .row_count = row_count});
  batch.tokens.resize(batch.tokens.size() + row_count, batch.tokens.front());
}

}  // namespace

Tensors FusedDecoder::run(const DeviceModel& device_model, Batch batch,
                          const std::vector<BatchOutputRequest>& requests,
                          const YieldCallback& on_yield, PrefixCursor prefix_cursor) {
  const ModelConfig& config = context_.config;
  const int cached_token_count = prefix_cursor.get_cached_token_count();
  const int uncached_row_count = batch.row_count() - cached_token_count;
  const bool is_small = uncached_row_count < max_graph_rows && !prefix_cursor.is_recording();
  if (is_small) pad_batch(batch, uncached_row_count);
  const BatchLayout layout = context_.input_tables->prepare_batch(batch, cached_token_count);
  const BatchPlan plan(batch, layout, requests);

  const auto execute = [&](Tensor indices) {
    FusedOperations backend(context_, cuda_, layout, plan, std::move(indices), prefix_cursor);
    Tensors results;
    for (const auto& rows :
         decode(backend, config, std::span(device_model.layers), device_model.final_norm, layout,
                requests, is_small ? YieldCallback() : on_yield, backend.embed())) {
      results.push_back(backend.evaluate(rows));
    }
    return results;
  };
  const auto is_planned = [&](const LayerConfig& layer) {
    return FusedOperations::is_planned(plan, layer.window);
  };
  if (cuda_ != nullptr && is_small && std::ranges::all_of(config.layers, is_planned)) {
    return replay_graph(plan, prefix_cursor.prefix(), execute);
  }
  return execute(context_.device_context.upload_indices(plan.indices, at::kInt));
}

// The first batch of a signature runs eagerly. That loads its kernels, which a capture must not do,
// and avoids capturing a signature that never recurs.
Tensors FusedDecoder::replay_graph(const BatchPlan& plan, const CachedPrefix* prefix,
                                   const std::function<Tensors(Tensor)>& execute) {
  const std::int64_t release_count = cuda_->count_memory_releases();
  if (std::exchange(memory_release_count_, release_count) != release_count ||
      graphs_.size() > max_graph_count) {
    graphs_.clear();
  }
  const Tensor indices = context_.device_context.upload_indices(plan.indices, at::kInt);
  // A graph captures the addresses of the tables and the cached prefix, which may be reallocated.
  std::vector<std::int64_t> signature = plan.signature;
  const auto append_address = [&](const Tensor& x) {
    signature.push_back(reinterpret_cast<std::intptr_t>(x.const_data_ptr()));
  };
  append_address(context_.input_tables->token_embeddings());
  std::ranges::for_each(context_.input_tables->rope_tables(), append_address);
  for (std::size_t index = 0; prefix != nullptr && index < prefix->layers.size(); ++index) {
    append_address(prefix->layers[index].keys);
    append_address(prefix->layers[index].values);
  }
  const auto [entry, is_new] = graphs_.try_emplace(std::move(signature));
  if (is_new) return execute(indices);

  Graph& graph = entry->second;
  if (graph.executable) {
    graph.indices.copy_(indices);
  } else {
    graph.indices = indices;
    graph.executable = cuda_->capture_graph([&] { graph.results = execute(indices); });
  }
  // An allocation above may have released memory that the graph uses.
  if (cuda_->count_memory_releases() != release_count) return execute(indices);
  cuda_->launch_graph(graph.executable);
  return graph.results;
}

}  // namespace forevec::libtorch
