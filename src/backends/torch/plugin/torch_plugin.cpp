#include "backends/torch/plugin/torch_plugin.h"

#include <ATen/DeviceAccelerator.h>
#include <ATen/detail/CUDAHooksInterface.h>
#include <ATen/ops/empty.h>
#include <torch/csrc/inductor/aoti_torch/c/shim.h>
#include <torch/headeronly/version.h>

#include <stdexcept>
#include <utility>

#include "backends/torch/plugin/cuda_device.h"
#include "backends/torch/plugin/torch_engine.h"
#include "backends/torch/plugin/torch_trainer.h"

namespace forevec::libtorch {
namespace {

// Autograd propagates only exceptions derived from std::exception.
struct HostException : std::exception {
  explicit HostException(PluginError reported_error) : plugin_error(std::move(reported_error)) {}
  PluginError plugin_error;
};

class TorchPlugin final : public Plugin {
 public:
  std::optional<PluginError> try_call(const std::function<void()>& function) const override {
    try {
      function();
      return std::nullopt;
    } catch (const HostException& error) {
      return error.plugin_error;
    } catch (const c10::OutOfMemoryError&) {
      return PluginError{
          "the GPU is out of memory: use a smaller model or a lower --max-tokens, and for training "
          "--recompute on or a lower --pass-tokens"};
    } catch (const c10::Error& error) {
      return PluginError{"PyTorch failed: " + error.msg()};
    } catch (const std::exception& error) {
      return PluginError{error.what()};
    }
  }

  void throw_error(const PluginError& plugin_error) const override {
    throw HostException(plugin_error);
  }

  [[nodiscard]] int count_gpus() const override { return at::detail::getCUDAHooks().deviceCount(); }

  [[nodiscard]] bool supports_bf16(int gpu) const override {
    return get_compute_capability(gpu) >= 8;
  }

  [[nodiscard]] double get_free_memory(int gpu) const override {
    // Allocating a tensor initializes the device's allocator.
    const at::Device device = at::empty({1}, DeviceContext({.gpu = gpu}).device).device();
    return static_cast<double>(at::accelerator::getMemoryInfo(device.index()).first);
  }

  [[nodiscard]] std::unique_ptr<Engine> make_engine(const ModelConfig& config,
                                                    std::shared_ptr<const Weights> weights,
                                                    const DeviceOptions& device_options,
                                                    Progress progress) const override {
    return make_torch_engine({config, std::move(weights), device_options},
                             device_options.use_fused_kernels, std::move(progress));
  }

  [[nodiscard]] std::unique_ptr<Trainer> make_trainer(
      const ModelConfig& config, std::shared_ptr<const Weights> weights,
      const DeviceOptions& device_options, std::shared_ptr<FrozenLinearKernels> frozen_kernels,
      TrainingConfig training_config) const override {
    return make_torch_trainer({config, std::move(weights), device_options},
                              std::move(frozen_kernels), std::move(training_config));
  }
};

}  // namespace

const Plugin* get_torch_plugin() {
  static const TorchPlugin plugin;
  constexpr int minor_version_shift = 48;
  const bool is_compatible =
      (aoti_torch_abi_version() ^ TORCH_ABI_VERSION) >> minor_version_shift == 0;
  return is_compatible ? &plugin : nullptr;
}

}  // namespace forevec::libtorch
