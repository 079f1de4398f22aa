#include "backends/torch/plugin/torch_engine.h"

#include <ATen/DeviceAccelerator.h>
#include <c10/core/Event.h>

#include <algorithm>
#include <deque>
#include <future>
#include <optional>
#include <utility>

#include "backends/torch/plugin/distribution_head.h"
#include "backends/torch/plugin/fused_decoder.h"

namespace forevec::libtorch {
namespace {

constexpr std::int64_t prefix_cache_bytes = std::int64_t{512} << 20;
// Recomputing a shorter prefix costs less than a separate pass on a cache miss.
constexpr int min_cached_tokens = 64;

Batch truncate_batch(Batch batch, int row_count) {
  batch.tokens.resize(row_count);
  std::erase_if(batch.segments,
                [&](const Segment& segment) { return segment.first_row >= row_count; });
  batch.segments.back().row_count = row_count - batch.segments.back().first_row;
  return batch;
}

// From a GPU, the copies go to pinned memory and are asynchronous.
PendingResults start_download(Tensors results, at::Device device) {
  for (Tensor& rows : results) rows = rows.to(at::kCPU, at::kFloat, /*non_blocking=*/true);
  std::shared_ptr<c10::Event> copy_event;
  if (!device.is_cpu()) {
    copy_event = std::make_shared<c10::Event>(device.type());
    copy_event->record(at::accelerator::getCurrentStream(device.index()));
  }
  return [results = std::move(results), copy_event] {
    if (copy_event) copy_event->synchronize();
    std::vector<Matrix> matrices;
    for (const Tensor& rows : results) {
      matrices.push_back(
          {static_cast<int>(rows.size(0)), static_cast<int>(rows.size(1)), download(rows)});
    }
    return matrices;
  };
}

class TorchEngine final : public Engine {
 public:
  TorchEngine(ModelContext context, bool use_fused_kernels, Progress progress)
      : context_(std::move(context)),
        progress_(std::move(progress)),
        prefix_cache_(context_.config,
                      prefix_cache_bytes / static_cast<std::int64_t>(
                                               c10::elementSize(context_.device_context.dtype))) {
    if (use_fused_kernels && supports_fused_operations(context_)) {
      const at::Device device = context_.device_context.device;
      if (!device.is_cpu()) cuda_ = &CudaDevice::get(device.index());
      fused_decoder_.emplace(context_, cuda_);
    }
    const CudaHandle stream = use_stream();
    // A batch nested in a yield callback may add layers, which must not invalidate references.
    device_model_.layers.reserve(context_.config.layer_count());
    device_model_.final_norm =
        load_norm(context_.device_context, context_.weights->read_final_norm());
  }

  void prepare(int depth) override {
    context_.device_context.apply_thread_count();
    if (depth <= std::ssize(device_model_.layers)) return;
    const CudaHandle stream = use_stream();
    load_layers(depth);
    // Warm up: GPU libraries load on first use, which would delay the first text by a second.
    if (!context_.device_context.device.is_cpu())
      run({{0}, {{.row_count = 1}}}, {{Site::hidden, {0}, {{0}}}}, {});
  }

  std::vector<Matrix> run(const Batch& batch, const std::vector<BatchOutputRequest>& requests,
                          const YieldCallback& on_yield) override {
    return submit(batch, requests, on_yield)();
  }

  PendingResults submit(const Batch& batch, const std::vector<BatchOutputRequest>& requests,
                        const YieldCallback& on_yield) override {
    const at::NoGradGuard no_grad;
    const int depth = forevec::get_required_depth(requests);
    prepare(depth);
    const CudaHandle stream = use_stream();
    const std::shared_ptr<CachedPrefix> prefix = get_or_compute_prefix(batch, depth, on_yield);
    Tensors results =
        run_layers(batch, requests, on_yield, prefix ? PrefixCursor(*prefix) : PrefixCursor());
    for (std::size_t index = 0; index < requests.size(); ++index) {
      if (requests[index].site != Site::distribution) continue;
      results[index] = get_head().project(results[index]);
    }
    return start_download(std::move(results), context_.device_context.device);
  }

  TokenPredictions predict_tokens(const Matrix& hidden_states, int token_count,
                                  int top_k) override {
    const at::NoGradGuard no_grad;
    context_.device_context.apply_thread_count();
    const CudaHandle stream = use_stream();
    return get_head().predict_tokens(context_.device_context.upload(hidden_states), token_count,
                                     top_k);
  }

  [[nodiscard]] int get_token_budget() const override {
    return context_.device_context.device.is_cpu() ? 1024 : 16384;
  }

  [[nodiscard]] int get_max_cached_tokens() const override {
    return prefix_cache_.max_cached_tokens();
  }

  [[nodiscard]] std::string describe_hardware() const override {
    return context_.device_context.describe_hardware() +
           (context_.use_flash_attention ? ", flash attention" : "") +
           (fused_decoder_ ? ", fused kernels" : "");
  }

 private:
  [[nodiscard]] CudaHandle use_stream() const {
    return cuda_ != nullptr ? cuda_->use_stream() : nullptr;
  }

  const DistributionHead& get_head() {
    if (!head_) head_.emplace(context_.device_context, context_.config, *context_.weights);
    return *head_;
  }

  Tensors run_layers(const Batch& batch, std::vector<BatchOutputRequest> requests,
                     const YieldCallback& on_yield, PrefixCursor prefix_cursor) {
    requests = offset_pooling_indices(prefix_cursor.get_cached_token_count(), std::move(requests));
    return fused_decoder_
               ? fused_decoder_->run(device_model_, batch, requests, on_yield, prefix_cursor)
               : run_decoder(context_, device_model_, batch, requests, on_yield, prefix_cursor);
  }

  // Returns null for a short prefix. A row's low bits depend on its batch, so a prefix always runs
  // as a separate batch, and only an equal one is reused: results do not depend on earlier calls.
  std::shared_ptr<CachedPrefix> get_or_compute_prefix(const Batch& batch, int depth,
                                                      const YieldCallback& on_yield) {
    const int prefix_length = std::min(batch.cacheable_prefix_length, get_max_cached_tokens());
    if (prefix_length < min_cached_tokens) return nullptr;
    auto prefix = std::make_shared<CachedPrefix>(batch, prefix_length);
    if (const auto entry = prefix_cache_.find_longest_match(*prefix, depth).entry;
        entry && entry->trie_nodes == prefix->trie_nodes) {
      prefix = entry;
    } else {
      run_layers(truncate_batch(batch, prefix_length), {{Site::attention, {depth - 1}, {{0}}}},
                 on_yield, PrefixCursor(*prefix));
    }
    prefix_cache_.insert(prefix);
    return prefix;
  }

  // Reads layers in parallel, since reading is slower than uploading.
  void load_layers(int depth) {
    const int max_in_flight = std::min(context_.device_context.thread_count, 4);
    std::deque<std::future<TypedLayerWeights>> pending_layers;
    for (int index = static_cast<int>(device_model_.layers.size()); index < depth; ++index) {
      const int end = std::min(index + max_in_flight, depth);
      for (int next_index = index + static_cast<int>(pending_layers.size()); next_index < end;
           ++next_index) {
        pending_layers.push_back(std::async(std::launch::async, [this, next_index] {
          return context_.weights->read_typed_layer(next_index);
        }));
      }
      DeviceLayer layer =
          load_layer(context_.device_context, pending_layers.front().get(), index, nullptr);
      pending_layers.pop_front();
      device_model_.layers.push_back(fused_decoder_ ? fuse_projections(std::move(layer))
                                                    : std::move(layer));
      if (progress_) progress_("Preparing layers", index + 1, depth);
    }
  }

  ModelContext context_;
  Progress progress_;
  PrefixCache<Tensor> prefix_cache_;
  DeviceModel device_model_;
  CudaDevice* cuda_ = nullptr;
  std::optional<FusedDecoder> fused_decoder_;
  std::optional<DistributionHead> head_;
};

}  // namespace

std::unique_ptr<Engine> make_torch_engine(ModelContext context, bool use_fused_kernels,
                                          Progress progress) {
  return std::make_unique<TorchEngine>(std::move(context), use_fused_kernels, std::move(progress));
}

}  // namespace forevec::libtorch
