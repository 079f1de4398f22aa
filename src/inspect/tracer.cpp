#include "inspect/tracer.h"

#include <algorithm>
#include <cmath>
#include <iterator>
#include <memory>
#include <ranges>
#include <utility>

#include "backends/cpu/operations.h"
#include "backends/cpu/packed_weight_cache.h"
#include "base/fail.h"
#include "model/decoder.h"
#include "runtime/calibration.h"
#include "runtime/engine_thread.h"
#include "runtime/loaded_model.h"

namespace forevec {
namespace {

RowIndices get_last_rows(int row_count, int count) {
  const auto range = std::views::iota(row_count - count, row_count);
  return {range.begin(), range.end()};
}

std::vector<PoolingIndices> make_singleton_pools(const std::vector<int>& rows) {
  std::vector<PoolingIndices> pools;
  for (const int row : rows) pools.push_back({row});
  return pools;
}

Matrix to_finite_matrix(const cpu::Activations& rows) {
  Matrix matrix = rows.to_matrix();
  if (!std::ranges::all_of(matrix.values, [](float value) { return std::isfinite(value); })) {
    fail(
        "the model returned a vector that is not finite for this text: its weights may be corrupt");
  }
  return matrix;
}

// CPU backend that also records the attention weights of the last rows of one sequence.
class AttentionRecorder : public cpu::Operations {
 public:
  AttentionRecorder(const ModelConfig& model_config, cpu::Workspace& workspace,
                    const Norm& final_norm, int traced_position_count, Trace& trace)
      : Operations(model_config, workspace, {}),
        model_config_(model_config),
        buffers_(workspace.buffers),
        final_norm_(final_norm),
        traced_position_count_(traced_position_count),
        trace_(trace) {}

  Activations attend(const Activations& queries, const RowIndices& rows, const Activations& keys,
                     const Activations& values, const BatchLayout& layout,
                     std::optional<int> window) {
    if (traced_position_count_ > 0) {
      trace_.layers.push_back(
          {compute_attention_weights(gather_traced_rows(queries), keys, layout, window),
           values.to_matrix()});
    }
    return Operations::attend(queries, rows, keys, values, layout, window);
  }

  Activations apply_norm(const Activations& x, const Norm& norm) {
    if (&norm == &final_norm_ && traced_position_count_ > 0)
      trace_.residual = gather_traced_rows(x).to_matrix();
    return Operations::apply_norm(x, norm);
  }

 private:
  Activations gather_traced_rows(const Activations& x) {
    return gather_rows(x, get_last_rows(x.row_count(), traced_position_count_));
  }

  // Recovers the weights by attending over one-hot values, `head_size` positions at a time, so that
  // scaling, soft-capping and masking are not reimplemented here.
  std::vector<Matrix> compute_attention_weights(const Activations& queries, const Activations& keys,
                                                const BatchLayout& layout,
                                                std::optional<int> window) {
    const int head_size = model_config_.head_size;
    const RowIndices rows = get_last_rows(keys.row_count(), traced_position_count_);
    std::vector result(traced_position_count_,
                       Matrix::zeros(model_config_.head_count, keys.row_count()));
    Activations one_hot(buffers_, keys.row_count(), keys.width());
    for (int first_position = 0; first_position < keys.row_count(); first_position += head_size) {
      const int count = std::min(head_size, keys.row_count() - first_position);
      for (const int row : layout.rows) std::ranges::fill(one_hot[row], 0.0F);
      for (int index = 0; index < count; ++index) {
        for (int head = 0; head < model_config_.kv_head_count; ++head)
          one_hot[first_position + index][head * head_size + index] = 1;
      }
      const Activations block_weights =
          Operations::attend(queries, rows, keys, one_hot, layout, window);
      for (int row = 0; row < traced_position_count_; ++row) {
        for (int head = 0; head < model_config_.head_count; ++head) {
          std::copy_n(&block_weights[row][head * head_size], count,
                      &result[row].row(head)[first_position]);
        }
      }
    }
    return result;
  }

  const ModelConfig& model_config_;
  cpu::BufferPool& buffers_;
  const Norm& final_norm_;
  int traced_position_count_;
  Trace& trace_;
};

class CpuTracer {
 public:
  CpuTracer(const Pipeline& pipeline, Progress progress)
      : model_config_(pipeline.config()),
        weights_(pipeline.weights()),
        settings_{pipeline.loaded_model().precision, pipeline.loaded_model().thread_count,
                  get_calibration_tokens(pipeline.tokenizer(), model_config_), std::move(progress),
                  pipeline.loaded_model().allows_f32_fallback},
        final_norm_(weights_.read_final_norm()),
        layers_(model_config_, weights_, settings_),
        workspace_(settings_.precision, settings_.thread_count) {}

  Trace run(Sequence& sequence, int traced_position_count) {
    const int length = static_cast<int>(sequence.tokens.size());
    Trace trace;
    std::vector<BatchOutputRequest> output_requests;
    for (const PoolingRequest& request : sequence.pooling_requests) {
      if (request.is_max_pooled)
        fail("`inspect` cannot attribute max pooling: use --positions all");
      output_requests.push_back(
          {request.site, {request.layers.begin(), request.layers.end()}, {request.positions}});
      for (const int layer : request.layers) {
        output_requests.push_back({request.site, {layer}, make_singleton_pools(request.positions)});
      }
    }
    if (traced_position_count > 0) {
      const std::vector<PoolingIndices> pools =
          make_singleton_pools(get_last_rows(length, traced_position_count));
      for (int layer = 0; layer < model_config_.layer_count(); ++layer) {
        output_requests.push_back({Site::aligned, {layer}, pools});
      }
      output_requests.push_back({Site::hidden, {model_config_.layer_count() - 1}, pools});
    }

    const Batch batch{.tokens = sequence.tokens, .segments = {{.row_count = length}}};
    const BatchLayout layout(model_config_, batch);
    const cpu::Norm final_norm{final_norm_.weight, final_norm_.bias};
    AttentionRecorder recorder(model_config_, workspace_, final_norm, traced_position_count, trace);
    const std::vector<cpu::Activations> results =
        decode(recorder, model_config_, layers_.get_layers(get_required_depth(output_requests)),
               final_norm, layout, output_requests, {}, recorder.embed(weights_, batch, layout));

    auto result = results.begin();
    for (PoolingRequest& request : sequence.pooling_requests) {
      request.pooled_vector = to_finite_matrix(*result++).values;
      std::transform(result, result + request.layers.size(), std::back_inserter(trace.states),
                     to_finite_matrix);
      result += request.layers.size();
    }
    for (LayerTrace& layer : trace.layers) layer.attention_output = to_finite_matrix(*result++);
    if (traced_position_count > 0) trace.hidden = to_finite_matrix(*result);
    return trace;
  }

 private:
  const ModelConfig& model_config_;
  const Weights& weights_;
  cpu::Settings settings_;
  NormWeights final_norm_;
  cpu::PackedWeightCache layers_;
  cpu::Workspace workspace_;
};

}  // namespace

Tracer make_tracer(const Pipeline& pipeline, const Progress& progress) {
  const auto tracer = std::make_shared<CpuTracer>(pipeline, bind_to_calling_thread(progress));
  return [tracer](Sequence& sequence, int traced_position_count) {
    Trace trace;
    run_on_engine_thread([&] { trace = tracer->run(sequence, traced_position_count); });
    return trace;
  };
}

}  // namespace forevec
