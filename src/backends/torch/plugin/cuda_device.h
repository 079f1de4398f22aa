#pragma once

#include <cstdint>
#include <functional>
#include <memory>

namespace forevec::libtorch {

// Releases a driver or PyTorch object with its last owner.
using CudaHandle = std::shared_ptr<void>;

// The major digit of a GPU's compute capability: 8 for Ampere.
int get_compute_capability(int gpu);

// The row kernels, streams and CUDA graphs of one GPU. It loads the driver and PyTorch's NVRTC at
// run time, so the build needs no CUDA toolkit. Not thread-safe.
class CudaDevice {
 public:
  // Compiles the kernels on first use. The device is never destroyed, because PyTorch's allocators
  // keep references to its streams.
  static CudaDevice& get(int gpu);

  // Makes the device's stream PyTorch's current one, for the lifetime of the handle.
  [[nodiscard]] CudaHandle use_stream() const;

  // `parameters` points at the struct of row_kernels.h that has this name.
  void launch(const char* name, const void* parameters, unsigned item_count, unsigned lane_count);

  // Records the launches of `work` without running them. Their temporary tensors stay in the
  // allocator's cache of a stream that only captures use, so a graph is valid until PyTorch
  // releases cached memory.
  [[nodiscard]] CudaHandle capture_graph(const std::function<void()>& function);
  void launch_graph(const CudaHandle& graph) const;

  // Increases whenever PyTorch returns memory to the driver.
  [[nodiscard]] std::int64_t count_memory_releases() const;

 private:
  explicit CudaDevice(int gpu);

  int gpu_;
  void* library_ = nullptr;
  void* stream_ = nullptr;
  void* capture_stream_ = nullptr;
  bool is_capturing_ = false;
};

}  // namespace forevec::libtorch
