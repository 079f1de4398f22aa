#include "backends/cpu/cpu_engine.h"

#include <fmt/format.h>

#include <algorithm>
#include <optional>
#include <utility>

#include "backends/cpu/distribution_head.h"
#include "backends/cpu/packed_weight_cache.h"
#include "backends/cpu/prefix_cache.h"
#include "model/decoder.h"

namespace forevec::cpu {
namespace {

constexpr int max_cached_floats = 64 << 20;

class CpuEngine final : public Engine {
 public:
  CpuEngine(ModelConfig config, std::shared_ptr<const Weights> weights, Settings settings)
      : config_(std::move(config)),
        weights_(std::move(weights)),
        settings_(std::move(settings)),
        final_norm_(weights_->read_final_norm()),
        weight_cache_(config_, *weights_, settings_),
        workspace_(settings_.precision, settings_.thread_count),
        // Only with int8 is a row's result bit-exact regardless of the batch.
        prefix_cache_(config_, settings_.precision == Precision::int8 ? max_cached_floats : 0) {}

  void prepare(int depth) override { weight_cache_.get_layers(depth); }

  std::vector<Matrix> run(const Batch& batch, const std::vector<BatchOutputRequest>& requests,
                          const YieldCallback& on_yield) override {
    const auto layers = weight_cache_.get_layers(get_required_depth(requests));
    // f32 results depend on the batch, so a cached prefix would make them depend on earlier calls.
    const bool has_f32_layer = std::ranges::any_of(
        layers, [](const PreparedLayer& layer) { return layer.attention.query.is_f32_fallback; });
    const int prefix_length =
        has_f32_layer ? 0 : std::min(batch.cacheable_prefix_length, get_max_cached_tokens());
    const auto prefix = std::make_shared<CachedPrefix>(batch, prefix_length);
    PrefixMatch match = prefix_cache_.find_longest_match(*prefix, get_required_depth(requests));
    const bool uses_disk_cache =
        match.token_count < prefix_length && is_long_prefix_of(*prefix, settings_.few_shot_tokens);
    if (uses_disk_cache)
      load_prefix(*prefix, config_, weight_cache_.get_cache_key(Precision::int8));
    if (!prefix->layers.empty()) match = {prefix, prefix_length};
    const BatchLayout layout(config_, batch, match.token_count);
    PrefixCacheOperations operations(config_, workspace_, on_yield, match, *prefix);
    std::vector<Matrix> results;
    for (const Activations& rows :
         decode(operations, config_, layers, {final_norm_.weight, final_norm_.bias}, layout,
                offset_pooling_indices(match.token_count, requests), on_yield,
                operations.embed(*weights_, batch, layout))) {
      results.push_back(rows.to_matrix());
    }
    const bool is_hit = match.token_count == prefix_length;
    if (const auto& entry = is_hit ? match.entry : prefix; entry && !entry->layers.empty())
      prefix_cache_.insert(entry);
    if (uses_disk_cache && !is_hit && prefix->layers.size() == config_.layers.size())
      store_prefix(*prefix, weight_cache_.get_cache_key(Precision::int8));
    for (std::size_t index = 0; index < requests.size(); ++index) {
      if (requests[index].site != Site::distribution) continue;
      results[index] = get_head().project(results[index], workspace_);
    }
    return results;
  }

  TokenPredictions predict_tokens(const Matrix& hidden_states, int token_count,
                                  int top_k) override {
    return get_head().predict_tokens(hidden_states, token_count, top_k, workspace_);
  }

  [[nodiscard]] int get_token_budget() const override { return workspace_.get_token_budget(); }

  [[nodiscard]] int get_max_cached_tokens() const override {
    return prefix_cache_.max_cached_tokens();
  }

  [[nodiscard]] std::string describe_hardware() const override {
    return fmt::format("cpu, {} {}, oneDNN {}, Highway {}", settings_.thread_count,
                       settings_.thread_count == 1 ? "thread" : "threads",
                       get_instruction_set().name, get_simd_target_name());
  }

 private:
  const DistributionHead& get_head() {
    if (!head_)
      head_.emplace(config_, *weights_, settings_, [&] { return run_calibration_text(); });
    return *head_;
  }

  // Returns the final hidden state of each calibration token.
  Matrix run_calibration_text() {
    const int token_count = static_cast<int>(settings_.calibration_tokens.size());
    BatchOutputRequest request{Site::hidden, {config_.layer_count() - 1}};
    for (int row = 0; row < token_count; ++row) request.pools.push_back({row});
    return run({settings_.calibration_tokens, {{.row_count = token_count}}}, {request}, {}).front();
  }

  ModelConfig config_;
  std::shared_ptr<const Weights> weights_;
  Settings settings_;
  NormWeights final_norm_;
  PackedWeightCache weight_cache_;
  Workspace workspace_;
  PrefixCache<Matrix> prefix_cache_;
  std::optional<DistributionHead> head_;
};

}  // namespace

Precision get_default_precision() {
  return get_instruction_set().has_avx2 ? Precision::int8 : Precision::f32;
}

std::unique_ptr<Engine> make_engine(ModelConfig config, std::shared_ptr<const Weights> weights,
                                    Settings settings) {
  return std::make_unique<CpuEngine>(std::move(config), std::move(weights), std::move(settings));
}

}  // namespace forevec::cpu
