#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "backends/cpu/kernels.h"
#include "base/matrix.h"
#include "forevec/types.h"

namespace forevec::cpu {

// The CPU features that oneDNN may use. ONEDNN_MAX_CPU_ISA can restrict them.
struct InstructionSet {
  std::string name;
  bool has_avx2 = false;
  bool has_vnni = false;  // Without VNNI, oneDNN's int8 sums saturate silently in 16 bits.
  bool has_bf16 = false;  // Without BF16, bf16 weights are converted to f32 for f32 inputs.
};
const InstructionSet& get_instruction_set();

// The maximum row count of one GEMM call, at which a tile's input fits in the L2 cache.
constexpr int tile_rows = 256;

// oneDNN generates code per row count, so large counts are rounded up to a multiple of this.
constexpr int row_multiple = 8;

// These return the size of one element, in bytes.
std::size_t get_input_element_size(Precision precision);
std::size_t get_weight_element_size(Precision precision);

// Multiplies input rows by one weight tile of `tile_columns` outputs x `input_count` channels, a
// multiple of `block_size`. Not thread-safe: each worker of `parallel_for` needs an instance.
class GemmKernel {
 public:
  virtual ~GemmKernel() = default;

  // These return the size of a packed tile and the stride of an input row, in bytes.
  virtual std::size_t get_tile_size(int input_count) = 0;
  [[nodiscard]] virtual std::size_t get_row_size(int input_count) const = 0;

  // Identifies the packed layout: tiles are interchangeable only if it is equal.
  virtual std::string describe_layout(int input_count) = 0;

  virtual std::string get_kernel_name(int row_count, int input_count) = 0;

  // For int8: returns the minimum quantization scale of an input row for which the accumulation is
  // exact.
  [[nodiscard]] virtual float get_min_input_scale(std::span<const float> /*row*/) const {
    return 0;
  }

  // Quantizes and packs finite `weights`, with one row per output. For int8 it also sets the scales
  // and zero-point offsets in `epilogue`.
  virtual void pack(const Matrix& weights, std::byte* tile, EpilogueParameters& epilogue) = 0;

  // Writes a dense tile of floats or, for int8, of int32. `input` and `accumulators` need capacity
  // for `row_count` rounded up to `row_multiple`.
  virtual void multiply(int row_count, int input_count, const std::byte* input,
                        const std::byte* tile, float* accumulators) = 0;
};

std::unique_ptr<GemmKernel> make_onednn_gemm(Precision precision);

// The int8 kernel for CPUs without VNNI.
std::unique_ptr<GemmKernel> make_int16_accumulate_gemm();

// One kernel per worker, of the best type for this CPU.
using GemmKernels = std::vector<std::unique_ptr<GemmKernel>>;
GemmKernels make_gemm_kernels(Precision precision, int thread_count);

}  // namespace forevec::cpu
