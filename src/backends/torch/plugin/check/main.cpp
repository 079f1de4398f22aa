// Compares a GPU's results with the CPU's and benchmarks it, on models with random weights. It
// depends only on the plugin.

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <numeric>
#include <string>
#include <thread>
#include <vector>

#include "backends/torch/plugin.h"
#include "backends/torch/plugin/check/random_model.h"

namespace forevec::libtorch {
namespace {

double cosine(std::span<const float> a, std::span<const float> b) {
  const auto dot = [](std::span<const float> x, std::span<const float> y) {
    return std::inner_product(x.begin(), x.end(), y.begin(), 0.0);
  };
  return dot(a, b) / std::sqrt(dot(a, a) * dot(b, b));
}

// Returns one config per code path of attention and the norms.
std::vector<ModelConfig> make_small_configs() {
  const auto make_small_config = [](const char* name) {
    return make_qwen3_config(name, 2, 128, 192, 4, 2, 64, 500);
  };
  std::vector configs{make_small_config("causal"), make_small_config("window"),
                      make_small_config("bidirectional"), make_small_config("capped"),
                      make_small_config("LayerNorm")};
  configs[1].layers[1].window = configs[2].layers[1].window = 9;
  configs[2].is_bidirectional = true;
  configs[3].attention_softcap = configs[3].logit_softcap = 2;
  configs[4].norm_kind = NormKind::layer;
  configs[4].activation = Activation::gelu_tanh;
  return configs;
}

// Returns one pool per uncached segment, with its last row or, with `pools_all_rows`, all of its
// rows.
std::vector<PoolingIndices> make_pools(const Batch& batch, bool pools_all_rows) {
  std::vector<PoolingIndices> pools;
  for (const Segment& segment : batch.segments) {
    if (segment.first_row < batch.cacheable_prefix_length) continue;
    PoolingIndices& pool = pools.emplace_back(pools_all_rows ? segment.row_count : 1);
    std::iota(pool.begin(), pool.end(), segment.first_row + segment.row_count - std::ssize(pool));
  }
  return pools;
}

// Measures for at least one second, after two warm-up calls that load the kernels and capture a
// graph.
double measure_calls_per_second(const std::function<void()>& function) {
  function();
  function();
  const auto start = std::chrono::steady_clock::now();
  for (int call_count = 1;; ++call_count) {
    function();
    const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
    if (elapsed.count() >= 1) return call_count / elapsed.count();
  }
}

// Returns vectors whose directions should match on every device.
using Experiment = std::function<std::vector<std::vector<float>>(const DeviceOptions&)>;

class DeviceCheck {
 public:
  DeviceCheck(const Plugin& plugin, std::optional<int> gpu) : plugin_(plugin), gpu_(gpu) {}

  void compare(const ModelConfig& config) {
    RandomInputs inputs(config);
    const auto weights = make_random_weights(config);
    std::vector batches{inputs.make_batch(8, config.supports_prefix_sharing() ? 20 : 0, 150)};
    if (config.supports_prefix_sharing()) batches.push_back(inputs.make_branching_batch(6, 8, 100));
    // These batches have repeated shapes, so the majority are replayed as CUDA graphs.
    for (int i = 0; i < 8; ++i) batches.push_back(inputs.make_batch(1, 0, 6));
    for (int i = 0; i < 3 && config.supports_prefix_sharing(); ++i) {
      batches.push_back(RandomInputs(config).make_branching_batch(2, 8, 80));
      std::ranges::rotate(batches.back().tokens, batches.back().tokens.begin() + i);
    }
    // The first of these fills the prefix cache, and the others read it.
    for (int i = 0; i < 4 && config.supports_prefix_sharing(); ++i) {
      Batch& batch = batches.emplace_back(RandomInputs(config).make_batch(3, 80, 10));
      std::ranges::rotate(batch.tokens.begin() + 80, batch.tokens.begin() + 80 + i,
                          batch.tokens.end());
      batch.cacheable_prefix_length = 80;
    }
    const auto embed = [&](const DeviceOptions& device_options) {
      const auto engine = plugin_.make_engine(config, weights, device_options, {});
      std::vector<PendingResults> pending_results;
      for (const Site site : {Site::value, Site::attention, Site::aligned, Site::hidden}) {
        for (const Batch& batch : batches) {
          const BatchOutputRequest request{site, {0, 1}, make_pools(batch, site == Site::hidden)};
          pending_results.push_back(engine->submit(batch, {request}, {}));
        }
      }
      std::vector<std::vector<float>> vectors;
      for (const PendingResults& wait_for_results : pending_results) {
        const Matrix rows = wait_for_results()[0];
        for (int i = 0; i < rows.row_count; ++i)
          vectors.emplace_back(rows.row(i).begin(), rows.row(i).end());
      }
      return vectors;
    };
    compare(config.family + ", vectors", 0.999, embed, /*checks_fused=*/true);

    compare(config.family + ", next tokens", 0.999, [&](const DeviceOptions& device_options) {
      const auto engine = plugin_.make_engine(config, weights, device_options, {});
      const Matrix states =
          engine->run(batches[0], {{Site::hidden, {1}, make_pools(batches[0], false)}}, {})[0];
      std::vector<std::vector<float>> distributions;
      for (const auto& tokens :
           engine->predict_tokens(states, config.vocab_size, config.vocab_size)) {
        std::vector<float>& distribution = distributions.emplace_back(config.vocab_size);
        for (const auto& [token, probability] : tokens) distribution[token] = probability;
      }
      return distributions;
    });

    const std::vector<Example> examples = inputs.make_examples(6, 30);
    const auto compare_gradients = [&](const char* objective, TrainingConfig training_config) {
      training_config.optimizer.beta1 = 0;  // Makes the first moment the last gradient.
      compare(config.family + ", " + objective + " gradients", 0.99,
              [&](const DeviceOptions& device_options) {
                const auto trainer =
                    plugin_.make_trainer(config, weights, device_options, nullptr, training_config);
                for (const int step_index : {0, 1})
                  trainer->run_step({step_index, 1e-5F, 1e-5F, examples});
                std::vector<float> gradient_values;
                for (const Parameter& parameter : trainer->list_parameters()) {
                  std::ranges::copy(trainer->read(parameter.name, Slot::first_moment),
                                    std::back_inserter(gradient_values));
                }
                return std::vector<std::vector<float>>{gradient_values};
              });
    };
    TrainingConfig low_memory_config =
        inputs.make_training_config(Contrastive{Site::aligned, {0, 1}});
    low_memory_config.lora.reset();
    low_memory_config.use_gradient_checkpointing = true;
    low_memory_config.micro_batch_tokens = 100;
    compare_gradients("contrastive", low_memory_config);
    if (config.is_bidirectional) return;
    compare_gradients("instemb", inputs.make_training_config(InstEmb{
                                     inputs.make_look_ahead_embeddings(), Distillation::kl}));
    compare_gradients("answer", inputs.make_training_config(Answer()));
  }

  void run_benchmark(const ModelConfig& config) const {
    RandomInputs inputs(config);
    const auto weights = make_random_weights(config);
    for (const bool use_fused_kernels : {false, true}) {
      const auto engine =
          plugin_.make_engine(config, weights, make_device_options(true, use_fused_kernels), {});
      std::printf("\n%s in bf16 on %s\n", config.family.c_str(),
                  engine->describe_hardware().c_str());
      const auto measure_rate = [&](const Batch& batch) {
        const std::vector<BatchOutputRequest> requests{
            {Site::hidden, {config.layer_count() - 1}, make_pools(batch, false)}};
        return measure_calls_per_second([&] { engine->run(batch, requests, {}); });
      };
      for (const int length : {22, 128, 512}) {
        const Batch batch = inputs.make_batch(engine->get_token_budget() / length, 0, length);
        std::printf("  texts of about %d tokens: %.0f tokens/s\n", length,
                    batch.row_count() * measure_rate(batch));
      }
      std::printf("  one query: %.2f ms\n", 1000 / measure_rate(inputs.make_batch(1, 0, 20)));
    }

    TrainingConfig training_config =
        inputs.make_training_config(InstEmb{inputs.make_look_ahead_embeddings()});
    training_config.micro_batch_tokens = 4096;
    const auto trainer =
        plugin_.make_trainer(config, weights, make_device_options(true), nullptr, training_config);
    const Step step{0, 1e-5F, 1e-5F, inputs.make_examples(32, 48)};
    std::printf(
        "  InstEmb with LoRA, prompts of 48 tokens: %.1f examples/s\n",
        std::ssize(step.examples) * measure_calls_per_second([&] { trainer->run_step(step); }));
  }

  [[nodiscard]] bool has_passed() const { return has_passed_; }

 private:
  [[nodiscard]] DeviceOptions make_device_options(bool use_bf16,
                                                  bool use_fused_kernels = false) const {
    return {gpu_, use_bf16, std::clamp<int>(std::thread::hardware_concurrency(), 1, 8),
            use_fused_kernels};
  }

  void compare(const std::string& name, double min_bf16_cosine, const Experiment& experiment,
               bool checks_fused = false) {
    const auto expected = experiment({});
    std::printf("%-38s", name.c_str());
    std::vector configurations{make_device_options(false), make_device_options(true)};
    if (checks_fused && gpu_) configurations.push_back(make_device_options(true, true));
    for (const DeviceOptions& device_options : configurations) {
      const bool use_bf16 = device_options.use_bf16;
      const auto actual = experiment(device_options);
      double min_cosine = 1;
      for (std::size_t i = 0; i < actual.size(); ++i) {
        const double similarity = cosine(actual[i], expected[i]);
        min_cosine = std::min(min_cosine, std::isnan(similarity) ? -1 : similarity);
      }
      const bool is_close = min_cosine >= (use_bf16 ? min_bf16_cosine : 0.99999);
      std::printf("  %s%s %.6f%s", device_options.use_fused_kernels ? "fused " : "",
                  use_bf16 ? "bf16" : "f32", min_cosine, is_close ? "" : " FAILED");
      has_passed_ = has_passed_ && is_close;
    }
    std::puts("");
  }

  const Plugin& plugin_;
  std::optional<int> gpu_;
  bool has_passed_ = true;
};

bool check_and_benchmark(const Plugin& plugin, std::optional<int> gpu, bool runs_benchmark) {
  if (gpu && plugin.count_gpus() == 0) {
    std::puts(
        "This PyTorch sees no GPU. To try the check itself on the CPU, give the argument cpu.");
    return false;
  }
  const double free_bytes = gpu ? plugin.get_free_memory(*gpu) : 0;
  DeviceCheck check(plugin, gpu);
  std::puts("The minimum cosine to f32 on the CPU:");
  for (const ModelConfig& config : make_small_configs()) check.compare(config);

  if (runs_benchmark) {
    check.run_benchmark(
        gpu ? make_qwen3_config("Qwen3-0.6B's shape", 28, 1024, 3072, 16, 8, 128, 151936)
            : make_small_configs().front());
  }
  if (runs_benchmark && free_bytes > 44e9)
    check.run_benchmark(make_qwen3_config("Qwen3-8B's shape", 36, 4096, 12288, 32, 8, 128, 151936));
  std::puts(check.has_passed() ? "\nAll agree." : "\nSome results differ from the CPU's.");
  return check.has_passed();
}

}  // namespace
}  // namespace forevec::libtorch

int main(int argc, char** argv) {
  using namespace forevec::libtorch;
  const std::string mode = argc == 2 ? argv[1] : "";
  const bool is_cpu = mode == "cpu";
  const bool runs_benchmark = mode != "untimed";
  const Plugin* plugin = forevec_torch_plugin(FOREVEC_BOUNDARY);
  if (plugin == nullptr || (argc > 1 && !is_cpu && runs_benchmark)) {
    std::fputs(plugin != nullptr ? "usage: forevec-torch-check [cpu | untimed]\n"
                                 : "PyTorch has changed: build the plugin again\n",
               stderr);
    return 2;
  }
  bool has_passed = false;
  const auto plugin_error = plugin->try_call([&] {
    has_passed =
        check_and_benchmark(*plugin, is_cpu ? std::nullopt : std::optional(0), runs_benchmark);
  });
  if (plugin_error) std::fprintf(stderr, "%s\n", plugin_error->message.c_str());
  return has_passed ? 0 : 1;
}
