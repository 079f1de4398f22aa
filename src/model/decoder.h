#pragma once

#include <algorithm>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "model/backend.h"
#include "model/batch.h"
#include "model/batch_layout.h"
#include "model/engine.h"
#include "model/model_config.h"
#include "model/required_outputs.h"

namespace forevec {

// `value` has every batch row; the other fields have only the required rows. Sites after the
// required site are empty.
template <Backend B>
struct LayerOutputs {
  B::Activations value, attention, aligned, hidden;

  [[nodiscard]] const B::Activations& at(Site site) const {
    if (site == Site::value) return value;
    if (site == Site::attention) return attention;
    return site == Site::aligned ? aligned : hidden;
  }
};

template <Backend B>
LayerOutputs<B> run_layer(B& backend, const LayerConfig& layer_config, const Layer<B>& layer,
                          const BatchLayout& layout, const RequiredOutputs& required,
                          typename B::Activations hidden_states) {
  const auto apply_qk_norm_and_rope = [&](B::Activations heads, const auto& norm,
                                          const RowIndices& rows) {
    if (norm) heads = backend.apply_norm(heads, *norm);
    if (layer_config.rope_index)
      heads =
          backend.apply_rope(std::move(heads), layout.rope_tables[*layer_config.rope_index], rows);
    return heads;
  };
  const auto prepare_input = [&](const auto& block, const B::Linear& reader) {
    const bool is_normed = block.norm && layer_config.norm_position == NormPosition::pre;
    return backend.prepare_linear_input(reader, hidden_states, is_normed ? &*block.norm : nullptr);
  };
  const auto add_residual = [&](const auto& block, const B::Activations& update) {
    hidden_states = block.update_norm ? backend.add(std::move(hidden_states),
                                                    backend.apply_norm(update, *block.update_norm))
                                      : backend.add(std::move(hidden_states), update);
    if (layer_config.norm_position == NormPosition::post)
      hidden_states = backend.apply_norm(hidden_states, *block.norm);
  };
  const auto& attention = layer.attention;
  const auto& feed_forward = layer.feed_forward;
  LayerOutputs<B> outputs;

  auto input = prepare_input(attention, attention.query);
  outputs.value = backend.apply_linear(attention.value, input);
  if (required.site == Site::value) return outputs;

  const auto keys = apply_qk_norm_and_rope(backend.apply_linear(attention.key, input),
                                           attention.key_norm, layout.rows);
  if (required.rows.size() < layout.rows.size()) {
    hidden_states = backend.gather_rows(hidden_states, required.rows);
    input = prepare_input(attention, attention.query);
  }
  outputs.attention =
      backend.attend(apply_qk_norm_and_rope(backend.apply_linear(attention.query, input),
                                            attention.query_norm, required.rows),
                     required.rows, keys, outputs.value, layout, layer_config.window);
  if (required.site == Site::attention) return outputs;

  outputs.aligned = backend.apply_linear(
      attention.output, backend.prepare_linear_input(attention.output, outputs.attention, nullptr));
  if (required.site == Site::aligned) return outputs;
  add_residual(attention, outputs.aligned);

  input = prepare_input(feed_forward, feed_forward.up);
  input = backend.prepare_linear_input(
      feed_forward.down, backend.project_gate_up(feed_forward.gate, feed_forward.up, input),
      nullptr);
  add_residual(feed_forward, backend.apply_linear(feed_forward.down, input));
  outputs.hidden = std::move(hidden_states);
  return outputs;
}

// Runs the input embeddings `hidden_states` through the requested layers and returns each request's
// vectors. For Site::distribution these are the final hidden states, which the engine then
// projects.
template <Backend B>
std::vector<typename B::Activations> decode(B& backend, const ModelConfig& config,
                                            std::span<const Layer<B>> layers,
                                            const typename B::Norm& final_norm,
                                            const BatchLayout& layout,
                                            const std::vector<BatchOutputRequest>& requests,
                                            const YieldCallback& on_yield,
                                            typename B::Activations hidden_states) {
  std::vector<typename B::Activations> results(requests.size());
  for (int layer_index = 0; layer_index < get_required_depth(requests); ++layer_index) {
    if (layer_index > 0 && on_yield) on_yield();
    const RequiredOutputs required = get_required_outputs(layer_index, requests, layout);
    auto outputs = run_layer(backend, config.layers[layer_index], layers[layer_index], layout,
                             required, std::move(hidden_states));
    if (config.has_final_norm && layer_index + 1 == config.layer_count() &&
        required.site == Site::hidden) {
      outputs.hidden = backend.apply_norm(outputs.hidden, final_norm);
    }

    for (std::size_t request_index = 0; request_index < requests.size(); ++request_index) {
      const BatchOutputRequest& request = requests[request_index];
      if (!std::ranges::binary_search(request.layers, layer_index)) continue;
      const RowIndices& rows = request.site == Site::value ? layout.rows : required.rows;
      auto pooled_rows =
          backend.pool_rows(outputs.at(request.site), remap_pooling_indices(rows, request.pools),
                            1.0F / static_cast<float>(request.layers.size()));
      results[request_index] = layer_index == request.layers.front()
                                   ? std::move(pooled_rows)
                                   : backend.add(std::move(results[request_index]), pooled_rows);
    }
    hidden_states = std::move(outputs.hidden);
  }
  return results;
}

}  // namespace forevec
