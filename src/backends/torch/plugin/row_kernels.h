#pragma once

// The memory-bound steps of a layer, fused. NVRTC compiles this file for the GPU at run time, so it
// can include no header there. The host compiles the same arithmetic, for tests without a GPU.
#ifndef __CUDACC_RTC__
#include <c10/util/BFloat16.h>

#include <cmath>
#endif

namespace forevec::libtorch::kernels {

inline constexpr int block_size = 128;
inline constexpr int chunk_size = 8;  // 16 bytes of bf16, the widest load.

// The threads that share one work item: a power of two up to a warp, or an entire block.
struct Lanes {
  int index = 0;
  int count = 1;

#ifdef __CUDACC_RTC__
  float sum(float value) const {
    const int width = min(count, 32);
    const unsigned mask = (~0U >> (32 - width)) << (threadIdx.x & 31 & ~(width - 1));
    for (int distance = width / 2; distance > 0; distance /= 2) {
      value += __shfl_xor_sync(mask, value, distance);
    }
    if (count <= 32) return value;
    __shared__ float warp_sums[block_size / 32];
    if (index % 32 == 0) warp_sums[index / 32] = value;
    __syncthreads();
    return (warp_sums[0] + warp_sums[1]) + (warp_sums[2] + warp_sums[3]);
  }
#else
  static float sum(float value) { return value; }
#endif
};

struct alignas(16) Chunk {
  float values[chunk_size] = {};

  float& operator[](int index) { return values[index]; }
  float operator[](int index) const { return values[index]; }

  [[nodiscard]] float sum_squares() const {
    float sum = 0;
    for (const float value : values) sum += value * value;
    return sum;
  }
};

inline Chunk load_chunk(const float* values) { return *reinterpret_cast<const Chunk*>(values); }

#ifdef __CUDACC_RTC__
inline float unpack_bf16(unsigned pair, int index) {
  return __uint_as_float(index == 0 ? pair << 16 : pair & 0xFFFF0000U);
}
inline unsigned pack_bf16(float low, float high) {
  unsigned pair;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}
#else
inline float unpack_bf16(unsigned pair, int index) {
  return c10::BFloat16(pair >> (16 * index), c10::BFloat16::from_bits());
}
inline unsigned pack_bf16(float low, float high) {
  return c10::BFloat16(low).x | (unsigned{c10::BFloat16(high).x} << 16);
}
#endif

// A matrix of f32 or bf16 values whose rows are aligned to 16 bytes. `data` may be null.
struct MatrixView {
  struct alignas(16) PackedChunk {
    unsigned pairs[chunk_size / 2];
  };

  void* data = nullptr;
  long long row_stride = 0;
  bool is_f32 = false;

  [[nodiscard]] Chunk load(int row, int column) const {
    const long long index = ((row * row_stride) + column) / chunk_size;
    if (is_f32) return static_cast<const Chunk*>(data)[index];
    const PackedChunk packed = static_cast<const PackedChunk*>(data)[index];
    Chunk chunk;
    for (int i = 0; i < chunk_size; ++i) chunk[i] = unpack_bf16(packed.pairs[i / 2], i % 2);
    return chunk;
  }

  void store(int row, int column, const Chunk& chunk) const {
    const long long index = ((row * row_stride) + column) / chunk_size;
    if (is_f32) {
      static_cast<Chunk*>(data)[index] = chunk;
      return;
    }
    PackedChunk packed{};
    for (int i = 0; i < chunk_size; i += 2) packed.pairs[i / 2] = pack_bf16(chunk[i], chunk[i + 1]);
    static_cast<PackedChunk*>(data)[index] = packed;
  }
};

struct RmsNorm {
  const float* weight = nullptr;  // Null for no norm.
  int width = 0;
  float epsilon = 0;

  [[nodiscard]] float compute_scale(float sum_of_squares) const {
    return 1 / sqrtf((sum_of_squares / static_cast<float>(width)) + epsilon);
  }

  [[nodiscard]] Chunk apply(Chunk chunk, int column, float scale) const {
    if (weight == nullptr) return chunk;
    const Chunk weights = load_chunk(weight + column);
    for (int i = 0; i < chunk_size; ++i) chunk[i] *= scale * weights[i];
    return chunk;
  }
};

// input += addend, then output = norm(input). Either step is optional. One item per row.
struct AddAndNormalize {
  static constexpr const char* name = "run_AddAndNormalize";
  MatrixView input, addend, output;
  RmsNorm norm;

  void operator()(unsigned item, Lanes lanes) const {
    const int row = static_cast<int>(item);
    const int first_column = lanes.index * chunk_size;
    const int step = lanes.count * chunk_size;
    float sum_of_squares = 0;
    for (int column = first_column; column < norm.width; column += step) {
      Chunk chunk = input.load(row, column);
      if (addend.data != nullptr) {
        const Chunk update = addend.load(row, column);
        for (int i = 0; i < chunk_size; ++i) chunk[i] += update[i];
        input.store(row, column, chunk);
      }
      sum_of_squares += chunk.sum_squares();
    }
    if (norm.weight == nullptr) return;
    const float scale = norm.compute_scale(lanes.sum(sum_of_squares));
    for (int column = first_column; column < norm.width; column += step) {
      output.store(row, column, norm.apply(input.load(row, column), column, scale));
    }
  }
};

// Gathers rows of heads, with an optional norm and RoPE. One item per head of an output row.
struct GatherHeads {
  MatrixView input, output;
  const int* input_rows = nullptr;   // For each output row.
  const int* positions = nullptr;    // For each output row.
  const float* rotations = nullptr;  // For each position, its cosines and then its sines.
  int frequency_count = 0;
  RmsNorm norm;  // Its width is the head size.
  unsigned head_count = 0;
  unsigned item_count = 0;

  void operator()(unsigned item, Lanes lanes) const {
    const int row = static_cast<int>(item / head_count);
    const int head = static_cast<int>(item % head_count) * norm.width;
    const int input_row = input_rows[row];
    const int step = lanes.count * chunk_size;
    float scale = 1;
    if (norm.weight != nullptr) {
      float sum_of_squares = 0;
      for (int column = lanes.index * chunk_size; column < norm.width; column += step) {
        sum_of_squares += input.load(input_row, head + column).sum_squares();
      }
      scale = norm.compute_scale(lanes.sum(sum_of_squares));
    }
    // A lane takes two chunks that rotate together, or two adjacent ones past the rotary channels.
    for (int offset = lanes.index * chunk_size; 2 * offset < norm.width; offset += step) {
      const bool is_rotary = offset < frequency_count;
      const int first = is_rotary ? offset : 2 * offset;
      const int second = first + (is_rotary ? frequency_count : chunk_size);
      Chunk x = norm.apply(input.load(input_row, head + first), first, scale);
      Chunk y = norm.apply(input.load(input_row, head + second), second, scale);
      if (is_rotary) {
        const float* table = rotations + (2LL * frequency_count * positions[row]);
        const Chunk cosines = load_chunk(table + first);
        const Chunk sines = load_chunk(table + second);
        for (int i = 0; i < chunk_size; ++i) {
          const float rotated = (x[i] * cosines[i]) - (y[i] * sines[i]);
          y[i] = (y[i] * cosines[i]) + (x[i] * sines[i]);
          x[i] = rotated;
        }
      }
      output.store(row, head + first, x);
      output.store(row, head + second, y);
    }
  }
};

// Attention's three inputs in one launch.
struct GatherAttentionInputs {
  static constexpr const char* name = "run_GatherAttentionInputs";
  GatherHeads queries, keys, values;

  void operator()(unsigned item, Lanes lanes) const {
    if (item < queries.item_count) return queries(item, lanes);
    item -= queries.item_count;
    if (item < keys.item_count) return keys(item, lanes);
    values(item - keys.item_count, lanes);
  }
};

// Merges attention over further keys into `output`, weighted by each softmax's log-sum-exp, which
// is stored by head and then by row. One item per chunk.
struct MergeAttention {
  static constexpr const char* name = "run_MergeAttention";
  MatrixView output, partial_output;
  const float* lse = nullptr;
  const float* partial_lse = nullptr;  // Infinite for a row that had no further keys.
  float* merged_lse = nullptr;
  int row_count = 0;
  int head_size = 0;
  unsigned chunks_per_row = 0;

  void operator()(unsigned item, Lanes /*lanes*/) const {
    const int row = static_cast<int>(item / chunks_per_row);
    const int column = static_cast<int>(item % chunks_per_row) * chunk_size;
    const int index = (column / head_size * row_count) + row;
    float total = lse[index];
    if (const float partial = partial_lse[index]; fabsf(partial) < 3e38F) {
      const float weight = 1 / (1 + expf(total - partial));
      total = fmaxf(total, partial) + logf(1 + expf(-fabsf(total - partial)));
      Chunk chunk = output.load(row, column);
      const Chunk other = partial_output.load(row, column);
      for (int i = 0; i < chunk_size; ++i) chunk[i] += weight * (other[i] - chunk[i]);
      output.store(row, column, chunk);
    }
    if (column % head_size == 0) merged_lse[index] = total;
  }
};

// output = activation(gate) * up. One item per chunk.
struct ActivateGate {
  static constexpr const char* name = "run_ActivateGate";
  MatrixView gate, up, output;
  bool is_gelu = false;  // The tanh form; otherwise SiLU.
  unsigned chunks_per_row = 0;

  void operator()(unsigned item, Lanes /*lanes*/) const {
    const int row = static_cast<int>(item / chunks_per_row);
    const int column = static_cast<int>(item % chunks_per_row) * chunk_size;
    const Chunk gates = gate.load(row, column);
    Chunk chunk = up.load(row, column);
    for (int i = 0; i < chunk_size; ++i) {
      // Both are x * sigmoid(z), since (1 + tanh(u)) / 2 = sigmoid(2 u).
      const float x = gates[i];
      const float z = is_gelu ? 1.5957691216F * (x + (0.044715F * x * x * x)) : x;
      chunk[i] *= x / (1 + expf(-z));
    }
    output.store(row, column, chunk);
  }
};

// Each output row is `weight` times the mean of some input rows. One item per output chunk.
struct PoolRows {
  static constexpr const char* name = "run_PoolRows";
  MatrixView input, output;
  const int* input_rows = nullptr;
  const int* starts = nullptr;  // Offsets into `input_rows`, and its end. Null for a plain gather.
  float weight = 1;
  unsigned chunks_per_row = 0;

  void operator()(unsigned item, Lanes /*lanes*/) const {
    const int row = static_cast<int>(item / chunks_per_row);
    const int column = static_cast<int>(item % chunks_per_row) * chunk_size;
    const int begin = starts != nullptr ? starts[row] : row;
    const int end = starts != nullptr ? starts[row + 1] : row + 1;
    Chunk sum;
    for (int index = begin; index < end; ++index) {
      const Chunk chunk = input.load(input_rows[index], column);
      for (int i = 0; i < chunk_size; ++i) sum[i] += chunk[i];
    }
    for (float& value : sum.values) value *= weight / static_cast<float>(end - begin);
    output.store(row, column, sum);
  }
};

#ifdef __CUDACC_RTC__
#define FOREVEC_DEFINE_KERNEL(Kernel)                                                            \
  extern "C" __global__ __launch_bounds__(block_size) void run_##Kernel(                         \
      const __grid_constant__ Kernel kernel, unsigned item_count, int lane_bits) {               \
    const unsigned item = (blockIdx.x * (block_size >> lane_bits)) + (threadIdx.x >> lane_bits); \
    const int lane_count = 1 << lane_bits;                                                       \
    if (item < item_count) kernel(item, {int(threadIdx.x) & (lane_count - 1), lane_count});      \
  }
FOREVEC_DEFINE_KERNEL(AddAndNormalize)
FOREVEC_DEFINE_KERNEL(GatherAttentionInputs)
FOREVEC_DEFINE_KERNEL(MergeAttention)
FOREVEC_DEFINE_KERNEL(ActivateGate)
FOREVEC_DEFINE_KERNEL(PoolRows)
#endif

}  // namespace forevec::libtorch::kernels
