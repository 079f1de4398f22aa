#pragma once

#include <cstdint>
#include <exception>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "backends/torch/trainer.h"
#include "model/engine.h"
#include "model/model_config.h"
#include "model/weights.h"

// The interface between the host library and the plugin. Each may have a separate copy of the C++
// standard library, so containers and virtual calls cross the boundary, but an exception is never
// caught on the other side.
namespace forevec::libtorch {

struct DeviceOptions {
  std::optional<int> gpu;
  bool use_bf16 = false;  // For LibTorch's matmuls and attention.
  int thread_count = 1;
  bool use_fused_kernels = false;  // For embedding, if the fused kernels support the model.
};

enum class Direction : std::uint8_t { forward, backward };

// The host library's CPU kernels for a model's frozen weights, packed for the forward and backward
// passes.
class FrozenLinearKernels {
 public:
  virtual ~FrozenLinearKernels() = default;

  // Direction::forward computes a projection's output from dense rows; Direction::backward computes
  // its input gradient from its output gradient. Runs on the calling thread. Concurrent calls must
  // use different values of `worker_index`.
  virtual void multiply(int worker_index, int layer, LayerComponent component, Direction direction,
                        int row_count, const float* input, float* output) = 0;

  // Computes `sum` += `scale` * `a` x `b` on the calling thread, for LoRA adapters.
  virtual void accumulate_matmul(float scale, MatrixView a, MatrixView b, float* sum) const = 0;
};

struct PluginError {
  std::string message;
  std::exception_ptr cause;  // The original exception, if the host library threw it.
};

class Plugin {
 public:
  virtual ~Plugin() = default;

  // Runs `function` and catches its exceptions. Every other call into the plugin or its objects
  // must be made inside it.
  virtual std::optional<PluginError> try_call(const std::function<void()>& function) const = 0;

  // Propagates an error from a host callback to the enclosing `try_call`.
  virtual void throw_error(const PluginError& plugin_error) const = 0;

  [[nodiscard]] virtual int count_gpus() const = 0;
  [[nodiscard]] virtual bool supports_bf16(int gpu) const = 0;
  [[nodiscard]] virtual double get_free_memory(int gpu) const = 0;

  [[nodiscard]] virtual std::unique_ptr<Engine> make_engine(const ModelConfig& config,
                                                            std::shared_ptr<const Weights> weights,
                                                            const DeviceOptions& device_options,
                                                            Progress progress) const = 0;

  // If `frozen_kernels` is null, LibTorch computes the matmuls.
  [[nodiscard]] virtual std::unique_ptr<Trainer> make_trainer(
      const ModelConfig& config, std::shared_ptr<const Weights> weights,
      const DeviceOptions& device_options, std::shared_ptr<FrozenLinearKernels> frozen_kernels,
      TrainingConfig training_config) const = 0;
};

// Returns the number of layers that the training objective runs.
inline int get_required_depth(const TrainingConfig& training_config, const ModelConfig& config) {
  const auto* contrastive = std::get_if<Contrastive>(&training_config.objective);
  return contrastive != nullptr ? contrastive->layers.back() + 1 : config.layer_count();
}

inline bool is_projection(LayerComponent component) { return component <= LayerComponent::down; }

}  // namespace forevec::libtorch

// The standard library settings that determine the layout of the containers that cross the
// boundary. GCC and Clang both follow the Itanium C++ ABI, so the compiler itself may differ.
#if defined(_LIBCPP_ABI_VERSION) && _LIBCPP_ABI_VERSION == 1
#define FOREVEC_CXX_ABI "libc++ with ABI version 1"
#elif defined(_LIBCPP_ABI_VERSION)
#define FOREVEC_CXX_ABI "libc++ with an unstable ABI"
#elif !defined(__GLIBCXX__)
#error "forevec requires libstdc++ or libc++"
#elif _GLIBCXX_INLINE_VERSION
#define FOREVEC_CXX_ABI "libstdc++ with a versioned namespace"
#elif defined(_GLIBCXX_DEBUG)
#define FOREVEC_CXX_ABI "libstdc++ in debug mode"
#elif _GLIBCXX_USE_CXX11_ABI
#define FOREVEC_CXX_ABI "libstdc++ with the C++11 ABI"
#else
#define FOREVEC_CXX_ABI "libstdc++ with the pre-C++11 ABI"
#endif

// The plugin exports only these two symbols.

// Returns the plugin's FOREVEC_CXX_ABI, which must equal the host's.
extern "C" [[gnu::visibility("default")]] const char* forevec_torch_cxx_abi();

// Returns null unless the plugin was built from headers with `boundary_digest` (see boundary.cmake)
// and against the loaded version of PyTorch.
extern "C" [[gnu::visibility("default")]] const forevec::libtorch::Plugin* forevec_torch_plugin(
    const char* boundary_digest);
