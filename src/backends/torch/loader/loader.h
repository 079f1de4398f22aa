#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "backends/torch/trainer.h"
#include "forevec/types.h"
#include "model/engine.h"
#include "model/model.h"

// The host library does not link LibTorch. It loads the plugin on first use; if the plugin is
// missing, the error says what to install.
namespace forevec::libtorch {

// Sets the plugin's path, for when it is not next to the executable. FOREVEC_TORCH_PLUGIN overrides
// it.
void set_plugin_path(const std::filesystem::path& path);

struct Device {
  std::optional<int> gpu;  // A CUDA device index.
  // Also true for torch-cpu, which uses none of the host library's kernels.
  bool uses_torch = false;
  std::string fallback_reason;  // Why "auto" did not select a GPU, if a driver is present.

  [[nodiscard]] std::string name() const;
};

// `name` is "auto", "cpu", "torch-cpu", "cuda" or "cuda:N". For int8, "auto" selects the CPU.
Device find_device(std::string_view name, std::optional<Precision> precision = std::nullopt);

struct Settings {
  Device device;
  Precision precision = Precision::f32;
  int thread_count = 1;
  std::vector<Token> calibration_tokens;  // For int8, as in cpu::Settings.
  Progress progress;
};

// Returns the fastest accurate precision on `device`, for embedding and for LoRA training.
Precision get_default_precision(const Device& device);

// Returns the fastest accurate precision on `device` for full fine-tuning.
Precision get_full_tuning_precision(const Device& device);

// Supports every device, including the CPU backend.
std::unique_ptr<Engine> make_engine(const Model& model, Settings settings);

// `settings.precision` applies to matmuls; parameters are always f32. int8 requires frozen weights
// and the device "cpu". For InstEmb, the look-ahead embeddings of `model` must be zero.
std::unique_ptr<Trainer> make_trainer(const Model& model, Settings settings,
                                      TrainingConfig training_config);

// Estimates the activation memory per training token, for choosing `micro_batch_tokens`.
double estimate_bytes_per_token(const ModelConfig& config, const TrainingConfig& training_config);

// Returns the free GPU memory or, for a CPU, the process's memory limit, in bytes.
double get_available_memory(const Device& device);

}  // namespace forevec::libtorch
