#pragma once

#include <algorithm>

#include "backends/cpu/gemm_kernel.h"
#include "backends/cpu/kernels.h"
#include "backends/cpu/memory.h"

namespace forevec::cpu {

// Buffers and kernels that are reused across batches.
struct Workspace {
  Workspace(Precision model_precision, int worker_count)
      : precision(model_precision), thread_count(worker_count) {}

  // Enough rows to amortize reading the weights, and enough tiles to occupy every thread.
  [[nodiscard]] int get_token_budget() const { return std::max(1024, 64 * thread_count); }

  // `layer_precision` is `precision`, or f32 for a fallback layer.
  [[nodiscard]] GemmKernel& get_gemm_kernel(Precision layer_precision, int worker_index) const {
    return *(layer_precision == precision ? gemm_kernels : f32_gemm_kernels)[worker_index];
  }

  Precision precision;
  int thread_count;
  BufferPool buffers;
  GemmKernels gemm_kernels = make_gemm_kernels(precision, thread_count);
  GemmKernels f32_gemm_kernels = make_gemm_kernels(Precision::f32, thread_count);
  // Two dense tiles per worker.
  Activations accumulators{buffers, 2 * thread_count, tile_rows * tile_columns};
};

}  // namespace forevec::cpu
