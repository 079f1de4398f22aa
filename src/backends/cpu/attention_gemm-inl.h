// Attention's small GEMMs, on 32-bit words that hold one float or two int16 values. int16 doubles
// the throughput per instruction, as bf16 does, but works on every CPU and is more precise.

// Highway includes this file once per target.
#if defined(FOREVEC_ATTENTION_GEMM_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef FOREVEC_ATTENTION_GEMM_INL_H
#undef FOREVEC_ATTENTION_GEMM_INL_H
#else
#define FOREVEC_ATTENTION_GEMM_INL_H
#endif

#include <hwy/highway.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>

HWY_BEFORE_NAMESPACE();
namespace forevec::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

constexpr hn::ScalableTag<float> d;
constexpr hn::RebindToSigned<decltype(d)> di;
constexpr int lanes = static_cast<int>(hn::MaxLanes(d));
using Vector = hn::Vec<decltype(d)>;

constexpr int group_vector_count = 3;
constexpr int group_lane_count = group_vector_count * lanes;
using VectorGroup = Vector[group_vector_count];

HWY_INLINE float* as_floats(VectorGroup& group) { return reinterpret_cast<float*>(group); }

// Both word formats are stored in float vectors. `pack` builds a word from get_value(0),
// get_value(1) and so on. A GEMM keeps the accumulators of `unroll` rows by one VectorGroup in
// registers.
struct PackedF32 {
  static constexpr int values_per_word = 1;
  static constexpr int unroll = 4;

  static HWY_INLINE Vector pack(const auto& get_value) { return get_value(0); }

  struct Accumulator {
    HWY_INLINE void add(Vector a, Vector b) { sum = hn::MulAdd(a, b, sum); }
    [[nodiscard]] HWY_INLINE Vector get_total() const { return sum; }
    Vector sum;
  };
};

struct PackedInt16 {
  static constexpr int values_per_word = 2;
  static constexpr int unroll = HWY_REGISTERS >= 32 ? 4 : 2;
  static constexpr hn::Repartition<std::int16_t, decltype(d)> int16_tag{};

  static HWY_INLINE Vector pack(const auto& get_value) {
    const auto high = hn::BitCast(int16_tag, hn::ShiftLeft<16>(hn::NearestInt(get_value(1))));
    return hn::BitCast(d, hn::OddEven(high, hn::BitCast(int16_tag, hn::NearestInt(get_value(0)))));
  }

  struct Accumulator {
    HWY_INLINE void add(Vector a, Vector b) {
      sum = hn::ReorderWidenMulAccumulate(di, hn::BitCast(int16_tag, a), hn::BitCast(int16_tag, b),
                                          sum, odd_sum);
    }
    [[nodiscard]] HWY_INLINE Vector get_total() const {
      return hn::ConvertTo(d, hn::RearrangeToOddPlusEven(sum, odd_sum));
    }
    hn::Vec<decltype(di)> sum, odd_sum;
  };
};

// Values are scaled to this L2 or L1 norm, so that each fits in int16 and a dot product fits in
// int32.
constexpr float max_quantized_norm = 32000;

// Returns the quantization scale for values with this `norm`. Propagates NaN.
HWY_INLINE Vector compute_scale(Vector norm) {
  return hn::MulAdd(norm, hn::Set(d, 1 / max_quantized_norm), hn::Set(d, 1e-36F));
}

// Scales and packs up to `MaxHeadCount` heads, given by the pointers in `rows`.
template <class PackedLanes, int MaxHeadCount>
class HeadQuantizer {
 public:
  explicit HeadQuantizer(int head_size) : head_size_(head_size) {}

  // Computes one scale per head. `scales` needs capacity for `row_count` rounded up to `lanes`.
  void compute_scales(int row_count, float* scales) {
    const int full_vector_end = head_size_ / lanes * lanes;
    for (int row = 0; row < row_count; ++row) {
      const Vector tail = load(row, full_vector_end);
      Vector sum_of_squares = hn::Mul(tail, tail);
      for (int offset = 0; offset < full_vector_end; offset += lanes) {
        const Vector v = hn::LoadU(d, rows[row] + offset);
        sum_of_squares = hn::MulAdd(v, v, sum_of_squares);
      }
      inverse_scales_[row] = hn::ReduceSum(d, sum_of_squares);
    }
    for (int row = 0; row < row_count; row += lanes) {
      const Vector scale = compute_scale(hn::Sqrt(hn::LoadU(d, inverse_scales_ + row)));
      hn::StoreU(scale, d, scales + row);
      hn::StoreU(hn::Div(hn::Set(d, 1), scale), d, inverse_scales_ + row);
    }
  }

  // Packs `word_count` words per head, for reductions over channels.
  void pack_channels(int row_count, int word_count, float* HWY_RESTRICT output) const {
    for (int row = 0; row < row_count; ++row) {
      for (int offset = 0; offset < word_count; offset += lanes, output += lanes) {
        const auto get_value = [&](int i)
                                   HWY_ATTR { return load_scaled(row, offset + (i * word_count)); };
        hn::Store(PackedLanes::pack(get_value), d, output);
      }
    }
  }

  // Packs each channel of adjacent heads into one word, for reductions over heads.
  void pack_rows(int row_count, int channel_count, float* HWY_RESTRICT output) const {
    for (int row = 0; row < row_count; row += PackedLanes::values_per_word) {
      for (int offset = 0; offset < channel_count; offset += lanes, output += lanes) {
        hn::Store(PackedLanes::pack([&](int i) HWY_ATTR { return load_scaled(row + i, offset); }),
                  d, output);
      }
    }
  }

  const float* rows[MaxHeadCount] = {};

 private:
  [[nodiscard]] HWY_INLINE Vector load(int row, int offset) const {
    if (offset + lanes <= head_size_) return hn::LoadU(d, rows[row] + offset);
    return offset < head_size_ ? hn::LoadN(d, rows[row] + offset, head_size_ - offset)
                               : hn::Zero(d);
  }

  [[nodiscard]] HWY_INLINE Vector load_scaled(int row, int offset) const {
    return hn::Mul(load(row, offset), hn::Set(d, inverse_scales_[row]));
  }

  int head_size_;
  float inverse_scales_[MaxHeadCount] = {};
};

// Rows of words, which must be readable up to a multiple of `unroll` rows.
struct PackedRows {
  const float* words;
  int row_count;
  std::ptrdiff_t row_stride, word_stride;
};

// If inlined, this function loses a register to its caller and runs at half the speed.
template <class PackedLanes, int VectorCount>
HWY_NOINLINE void multiply_groups(PackedRows rows, const VectorGroup* groups, int word_count,
                                  const auto& emit) {
  constexpr int unroll = PackedLanes::unroll;
  for (int row = 0; row < rows.row_count; row += unroll) {
    typename PackedLanes::Accumulator accumulators[unroll][VectorCount] = {};
    const float* word = rows.words + (row * rows.row_stride);
    for (int offset = 0; offset < word_count; ++offset, word += rows.word_stride) {
      for (int i = 0; i < unroll; ++i) {
        const Vector broadcast = hn::Set(d, word[i * rows.row_stride]);
        for (int v = 0; v < VectorCount; ++v) accumulators[i][v].add(broadcast, groups[offset][v]);
      }
    }
    for (int i = 0; i < unroll; ++i) {
      for (int v = 0; v < VectorCount; ++v) emit(row + i, v, accumulators[i][v].get_total());
    }
  }
}

// Calls emit(row, v, sum) with the dot product of each row and the v-th vectors of `groups`.
template <class PackedLanes>
void multiply(PackedRows rows, const VectorGroup* groups, int word_count, int vector_count,
              const auto& emit) {
  if (vector_count == 3) return multiply_groups<PackedLanes, 3>(rows, groups, word_count, emit);
  if (vector_count == 2) return multiply_groups<PackedLanes, 2>(rows, groups, word_count, emit);
  multiply_groups<PackedLanes, 1>(rows, groups, word_count, emit);
}

// `row_count` and `column_count` must be multiples of 4.
inline void transpose(const float* input, int row_count, int column_count,
                      std::ptrdiff_t input_stride, float* output, std::ptrdiff_t output_stride) {
  constexpr hn::Full128<float> float4_tag;
  for (int row = 0; row < row_count; row += 4) {
    for (int column = 0; column < column_count; column += 4) {
      const auto load = [&](int i) HWY_ATTR {
        return hn::LoadU(float4_tag, input + ((row + i) * input_stride) + column);
      };
      const auto store = [&](int i, auto even, auto odd) HWY_ATTR {
        float* target = output + ((column + i) * output_stride) + row;
        hn::StoreU(hn::InterleaveLower(float4_tag, even, odd), float4_tag, target);
        hn::StoreU(hn::InterleaveUpper(float4_tag, even, odd), float4_tag, target + output_stride);
      };
      const auto a = load(0);
      const auto b = load(1);
      const auto c = load(2);
      const auto e = load(3);
      store(0, hn::InterleaveLower(float4_tag, a, c), hn::InterleaveLower(float4_tag, b, e));
      store(2, hn::InterleaveUpper(float4_tag, a, c), hn::InterleaveUpper(float4_tag, b, e));
    }
  }
}

}  // namespace forevec::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
