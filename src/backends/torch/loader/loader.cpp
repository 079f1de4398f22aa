#include "backends/torch/loader/loader.h"

#include <charconv>
#include <utility>

#include "backends/cpu/cpu_engine.h"
#include "backends/cpu/gemm_kernel.h"
#include "backends/torch/loader/frozen_linear_kernels.h"
#include "backends/torch/loader/guards.h"
#include "backends/torch/loader/library.h"
#include "base/fail.h"
#include "base/system.h"

namespace forevec::libtorch {
namespace {

Device find_gpu(int index) {
  int gpu_count = 0;
  call_plugin([&] { gpu_count = get_plugin().count_gpus(); });
  if (gpu_count == 0) {
    fail(
        "the plugin's PyTorch sees no GPU: it needs NVIDIA's driver, and a build of PyTorch for "
        "CUDA");
  }
  if (index >= gpu_count)
    fail("there is no cuda:{}: the last GPU is cuda:{}", index, gpu_count - 1);
  return {.gpu = index, .uses_torch = true};
}

// Loading LibTorch takes seconds, so it is loaded only if the NVIDIA driver is present, on Linux or
// WSL.
Device find_best_device() {
  std::error_code error;
  if (!std::filesystem::exists("/dev/nvidiactl", error) &&
      !std::filesystem::exists("/usr/lib/wsl/lib/libcuda.so.1", error)) {
    return {};
  }
  try {
    return find_gpu(0);
  } catch (const Error& gpu_error) {
    return {.fallback_reason = std::string("the GPU is not used: ") + gpu_error.what()};
  }
}

// GPUs older than Ampere have no bf16 matmul.
Precision get_gpu_precision(int gpu) {
  bool has_bf16 = false;
  call_plugin([&] { has_bf16 = get_plugin().supports_bf16(gpu); });
  return has_bf16 ? Precision::bf16 : Precision::f32;
}

cpu::Settings make_cpu_options(Settings settings) {
  return {settings.precision, settings.thread_count, std::move(settings.calibration_tokens),
          std::move(settings.progress)};
}

DeviceOptions make_device_options(const Settings& settings) {
  if (settings.precision == Precision::int8) {
    fail("int8 needs the device cpu and, in training, LoRA: use the precision bf16 or f32");
  }
  return {settings.device.gpu, settings.precision == Precision::bf16, settings.thread_count,
          get_environment_variable("FOREVEC_FUSED_KERNELS") != "0"};
}

}  // namespace

std::string Device::name() const {
  if (gpu) return "cuda:" + std::to_string(*gpu);
  return uses_torch ? "torch-cpu" : "cpu";
}

Device find_device(std::string_view name, std::optional<Precision> precision) {
  if (name == "auto") return precision == Precision::int8 ? Device() : find_best_device();
  if (name == "cpu" || name == "torch-cpu") return {.uses_torch = name != "cpu"};
  if (name == "cuda") return find_gpu(0);
  if (constexpr std::string_view prefix = "cuda:"; name.starts_with(prefix)) {
    int index = 0;
    const char* end = name.data() + name.size();
    const auto [parse_end, error] = std::from_chars(name.data() + prefix.size(), end, index);
    if (error == std::errc() && parse_end == end && index >= 0) return find_gpu(index);
  }
  fail("unknown device {:?}: choose auto, cpu, cuda, cuda:N or torch-cpu", name);
}

Precision get_default_precision(const Device& device) {
  if (device.gpu) return get_gpu_precision(*device.gpu);
  return device.uses_torch ? Precision::f32 : cpu::get_default_precision();
}

Precision get_full_tuning_precision(const Device& device) {
  if (device.gpu) return get_gpu_precision(*device.gpu);
  return cpu::get_instruction_set().has_bf16 ? Precision::bf16 : Precision::f32;
}

std::unique_ptr<Engine> make_engine(const Model& model, Settings settings) {
  if (!settings.device.uses_torch) {
    return cpu::make_engine(model.config, model.weights, make_cpu_options(std::move(settings)));
  }
  const DeviceOptions device_options = make_device_options(settings);
  std::unique_ptr<Engine> engine;
  call_plugin([&] {
    engine = get_plugin().make_engine(model.config, wrap_exceptions(model.weights), device_options,
                                      wrap_exceptions(settings.progress));
  });
  return wrap_exceptions(std::move(engine));
}

std::unique_ptr<Trainer> make_trainer(const Model& model, Settings settings,
                                      TrainingConfig training_config) {
  const Plugin& loaded_plugin = get_plugin();
  DeviceOptions device_options{.thread_count = settings.thread_count};
  std::shared_ptr<FrozenLinearKernels> frozen_kernels;
  if (training_config.lora && !settings.device.uses_torch) {
    frozen_kernels =
        make_frozen_linear_kernels(model, get_required_depth(training_config, model.config),
                                   make_cpu_options(std::move(settings)));
  } else {
    device_options = make_device_options(settings);
  }
  training_config.ranks.all_reduce = wrap_exceptions(training_config.ranks.all_reduce);
  std::unique_ptr<Trainer> trainer;
  call_plugin([&] {
    trainer =
        loaded_plugin.make_trainer(model.config, wrap_exceptions(model.weights), device_options,
                                   frozen_kernels, std::move(training_config));
  });
  return wrap_exceptions(std::move(trainer));
}

// Assumes f32. A layer stores the inputs and outputs of each norm and of attention, and three MLP
// activations.
double estimate_bytes_per_token(const ModelConfig& config, const TrainingConfig& training_config) {
  const double floats_per_layer = (6.0 * config.hidden_size) +
                                  (4.0 * config.get_width(Site::attention)) +
                                  (4.0 * config.get_width(Site::value)) + (3.0 * config.mlp_size);
  const int depth = get_required_depth(training_config, config);
  return sizeof(float) * (training_config.use_gradient_checkpointing
                              ? (depth * config.hidden_size) + (2 * floats_per_layer)
                              : (depth + 1) * floats_per_layer);
}

double get_available_memory(const Device& device) {
  auto bytes = static_cast<double>(get_memory_limit());
  if (device.gpu) call_plugin([&] { bytes = get_plugin().get_free_memory(*device.gpu); });
  return bytes;
}

}  // namespace forevec::libtorch
