// Attention with one query per SIMD lane. No sum crosses queries, and every sum runs over keys in
// position order, in blocks that start at multiples of `key_block_size`. A masked key adds an exact
// zero. A query's output is therefore bit-exact regardless of the other queries in its task. Keys
// and values are gathered one block at a time, so shared prefixes need no extra copy.

#include <algorithm>
#include <limits>
#include <ranges>
#include <utility>
#include <vector>

#include "backends/cpu/kernels.h"
#include "backends/cpu/memory.h"
#include "backends/cpu/simd_targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/attention_kernel.cpp"
#include <hwy/foreach_target.h>  // Compiles this file once a target. It must precede highway.h.

#include <hwy/contrib/math/fast_math-inl.h>
#include <hwy/contrib/math/math-inl.h>
#include <hwy/highway.h>

#include "backends/cpu/attention_gemm-inl.h"

HWY_BEFORE_NAMESPACE();
namespace forevec::cpu::HWY_NAMESPACE {
namespace {

// In int16, a score's error is about 1e-5 of |query| * |key|. If that product exceeds this bound,
// as with Qwen2's large biases, the query is recomputed in f32.
constexpr float max_int16_score = 1000;

// Returns e^x for x <= 0, flushed to zero below -40 to avoid slow denormals.
HWY_INLINE Vector exp_or_zero(Vector x) {
  return hn::IfThenZeroElse(hn::Lt(x, hn::Set(d, -40)), hn::FastExpMinusOrZero(d, x));
}

// Up to `group_lane_count` queries of one sequence, indexed by row and then head, and their online
// softmax state.
struct alignas(cache_line_size) QueryTile {
  VectorGroup query_scales, max_score, weight_sum;
  VectorGroup weighted_key_scales;  // The sum of the key scales, weighted as in `weight_sum`.
  std::int32_t positions[group_lane_count];
  int first_query, query_count, vector_count;
  VectorGroup* packed_queries;
  VectorGroup* output_sums;  // Indexed by channel.
  std::span<const int> key_rows;
};

std::vector<QueryTile> make_tiles(const AttentionTask& task) {
  std::vector<QueryTile> tiles;
  int first_query = 0;
  for (const auto rows : std::views::chunk_by(task.key_rows, is_same_sequence)) {
    const int end = first_query + (static_cast<int>(rows.size()) * task.head_count);
    while (first_query < end) {
      QueryTile& tile = tiles.emplace_back();
      tile.key_rows = rows.front();
      tile.first_query = first_query;
      tile.query_count = std::min(group_lane_count, end - first_query);
      tile.vector_count = ceil_div(tile.query_count, lanes);
      first_query += tile.query_count;
    }
  }
  return tiles;
}

template <class PackedLanes>
class AttentionKernel {
 public:
  explicit AttentionKernel(const AttentionTask& task)
      : task_(task),
        channel_count_(round_up(task.head_size, PackedLanes::values_per_word * lanes)),
        word_count_(channel_count_ / PackedLanes::values_per_word),
        tiles_(make_tiles(task)),
        scratch_(allocate_aligned(
            (sizeof(float) * 2 * key_block_size * channel_count_) +
            (sizeof(VectorGroup) * tiles_.size() * (word_count_ + channel_count_)))),
        packed_keys_(reinterpret_cast<float*>(scratch_.get())),
        packed_values_(packed_keys_ + (std::ptrdiff_t{key_block_size} * channel_count_)) {}

  // Writes the outputs of the queries marked in `is_pending`. A query stays pending if its score
  // bound exceeds `max_int16_score`.
  void run(std::vector<bool>& is_pending) {
    auto* groups = reinterpret_cast<VectorGroup*>(
        packed_values_ + (std::ptrdiff_t{key_block_size} * channel_count_));
    int begin_position = std::numeric_limits<int>::max();
    int end_position = 0;
    for (QueryTile& tile : tiles_) {
      tile.packed_queries = std::exchange(groups, groups + word_count_);
      tile.output_sums = std::exchange(groups, groups + channel_count_);
      load_queries(tile);
      begin_position = std::min(begin_position, get_first_key(tile));
      end_position = std::max(end_position, get_key_end(tile));
    }
    for (int first_position = begin_position; first_position < end_position;
         first_position += key_block_size) {
      std::span<const int> loaded_rows;
      for (QueryTile& tile : tiles_) {
        const int key_count = std::min(key_block_size, get_key_end(tile) - first_position);
        if (first_position < get_first_key(tile) || key_count <= 0) continue;
        const std::span<const int> key_rows = tile.key_rows.subspan(first_position);
        if (!std::ranges::equal(key_rows.first(key_count),
                                std::views::take(loaded_rows, key_count))) {
          loaded_rows =
              std::views::take(key_rows, std::min(key_block_size, end_position - first_position));
          load_block(loaded_rows);
        }
        compute_scores(tile, key_count);
        if (task_.relative_bias != nullptr) add_relative_bias(tile, first_position, key_count);
        apply_mask(tile, first_position, key_count);
        accumulate_values(tile, key_count);
      }
    }
    for (QueryTile& tile : tiles_) store_outputs(tile, is_pending);
  }

 private:
  [[nodiscard]] int get_first_key(const QueryTile& tile) const {
    return std::max(0, tile.positions[0] - task_.window_left) / key_block_size * key_block_size;
  }

  [[nodiscard]] int get_key_end(const QueryTile& tile) const {
    return std::min(static_cast<int>(tile.key_rows.size()),
                    tile.positions[group_lane_count - 1] + task_.window_right + 1);
  }

  [[nodiscard]] std::size_t get_query_offset(int query_index) const {
    return (query_index / task_.head_count * task_.query_stride) +
           (static_cast<std::size_t>(query_index % task_.head_count) * task_.head_size);
  }

  // Pads unused lanes with the last query.
  void load_queries(QueryTile& tile) {
    for (int i = 0; i < group_lane_count; ++i) {
      const int query_index = tile.first_query + std::min(i, tile.query_count - 1);
      tile.positions[i] = task_.positions[query_index / task_.head_count];
      quantizer_.rows[i] = task_.queries + get_query_offset(query_index);
    }
    quantizer_.compute_scales(tile.vector_count * lanes, as_floats(tile.query_scales));
    quantizer_.pack_channels(tile.vector_count * lanes, word_count_, packed_keys_);
    transpose(packed_keys_, tile.vector_count * lanes, word_count_, word_count_,
              as_floats(*tile.packed_queries), group_lane_count);

    for (int v = 0; v < tile.vector_count; ++v) {
      tile.query_scales[v] =
          hn::Mul(tile.query_scales[v], hn::Set(d, task_.scale / task_.softcap.value_or(1)));
      tile.max_score[v] = hn::Set(d, std::numeric_limits<float>::lowest());
      tile.weight_sum[v] = tile.weighted_key_scales[v] = hn::Zero(d);
      for (int channel = 0; channel < channel_count_; ++channel)
        tile.output_sums[channel][v] = hn::Zero(d);
    }
  }

  // Pads the block with its last key.
  void load_block(std::span<const int> key_rows) {
    const int key_count = static_cast<int>(key_rows.size());
    const int padded_count = round_up(key_count, PackedLanes::unroll);
    const auto gather_heads = [&](const float* source, float* scales) {
      for (int i = 0; i < padded_count; ++i) {
        quantizer_.rows[i] = source + (key_rows[std::min(i, key_count - 1)] * task_.key_stride);
      }
      quantizer_.compute_scales(padded_count, scales);
    };
    gather_heads(task_.keys, key_scales_);
    quantizer_.pack_channels(padded_count, word_count_, packed_keys_);
    gather_heads(task_.values, value_scales_);
    quantizer_.pack_rows(padded_count, channel_count_, packed_values_);
    // Propagate a non-finite key to the output; the softmax alone would drop it.
    for (int i = 0; i < key_count; ++i) value_scales_[i] += 0 * key_scales_[i];
  }

  void compute_scores(const QueryTile& tile, int key_count) {
    multiply<PackedLanes>(
        {packed_keys_, key_count, word_count_, 1}, tile.packed_queries, word_count_,
        tile.vector_count, [&](int key_index, int v, Vector sum) HWY_ATTR {
          const Vector scale = hn::Mul(tile.query_scales[v], hn::Set(d, key_scales_[key_index]));
          scores_[key_index][v] = hn::Mul(sum, scale);
        });
    for (int key_index = 0; task_.softcap && key_index < key_count; ++key_index) {
      for (int v = 0; v < tile.vector_count; ++v) {
        scores_[key_index][v] =
            hn::Mul(hn::Set(d, *task_.softcap), hn::Tanh(d, scores_[key_index][v]));
      }
    }
  }

  void add_relative_bias(const QueryTile& tile, int first_position, int key_count) {
    for (int v = 0; v < tile.vector_count; ++v) {
      const std::int32_t* positions = &tile.positions[static_cast<std::size_t>(v) * lanes];
      const bool is_contiguous =
          v * lanes + lanes <= tile.query_count && positions[lanes - 1] - positions[0] == lanes - 1;
      for (int key_index = 0; key_index < key_count; ++key_index) {
        const float* bias = task_.relative_bias - (first_position + key_index);
        scores_[key_index][v] =
            hn::Add(scores_[key_index][v],
                    is_contiguous ? hn::LoadU(d, bias + positions[0])
                                  : hn::GatherIndex(d, bias, hn::LoadU(di, positions)));
      }
    }
  }

  void apply_mask(const QueryTile& tile, int first_position, int key_count) {
    const bool is_fully_visible =
        first_position >= tile.positions[group_lane_count - 1] - task_.window_left &&
        first_position + key_count - 1 <= tile.positions[0] + task_.window_right;
    if (is_fully_visible) return;
    const Vector masked_score = hn::Set(d, -std::numeric_limits<float>::infinity());
    for (int v = 0; v < tile.vector_count; ++v) {
      const auto positions = hn::LoadU(di, &tile.positions[static_cast<std::size_t>(v) * lanes]);
      for (int key_index = 0; key_index < key_count; ++key_index) {
        const auto distance = hn::Sub(positions, hn::Set(di, first_position + key_index));
        const auto is_outside_window = hn::Or(hn::Gt(distance, hn::Set(di, task_.window_left)),
                                              hn::Lt(distance, hn::Set(di, -task_.window_right)));
        scores_[key_index][v] = hn::IfThenElse(hn::RebindMask(d, is_outside_window), masked_score,
                                               scores_[key_index][v]);
      }
    }
  }

  // Online softmax: rescales the running sums when the maximum score increases. The weights absorb
  // the value scales and overwrite `scores_`.
  void accumulate_values(QueryTile& tile, int key_count) {
    const int word_count = ceil_div(key_count, PackedLanes::values_per_word);
    VectorGroup rescale_factors;
    VectorGroup weight_scales;
    for (int v = 0; v < tile.vector_count; ++v) {
      Vector max_score = tile.max_score[v];
      for (int key_index = 0; key_index < key_count; ++key_index)
        max_score = hn::Max(max_score, scores_[key_index][v]);
      rescale_factors[v] = hn::IfThenElse(hn::Eq(tile.max_score[v], max_score),
                                          hn::Set(d, 1),  // Exactly 1 if unchanged.
                                          exp_or_zero(hn::Sub(tile.max_score[v], max_score)));
      Vector weight_sum = hn::Mul(tile.weight_sum[v], rescale_factors[v]);
      Vector weighted_key_scales = hn::Mul(tile.weighted_key_scales[v], rescale_factors[v]);
      Vector weight_norm = hn::Zero(d);
      for (int key_index = 0; key_index < key_count; ++key_index) {
        const Vector weight = exp_or_zero(hn::Sub(scores_[key_index][v], max_score));
        scores_[key_index][v] = hn::Mul(weight, hn::Set(d, value_scales_[key_index]));
        weight_sum = hn::Add(weight_sum, weight);
        weighted_key_scales =
            hn::MulAdd(weight, hn::Set(d, key_scales_[key_index]), weighted_key_scales);
        weight_norm = hn::Add(weight_norm, scores_[key_index][v]);
      }
      tile.max_score[v] = max_score;
      tile.weight_sum[v] = weight_sum;
      tile.weighted_key_scales[v] = weighted_key_scales;

      scores_[key_count][v] = hn::Zero(d);
      weight_scales[v] = compute_scale(weight_norm);
      const Vector inverse_scale = hn::Div(hn::Set(d, 1), weight_scales[v]);
      for (int word_index = 0; word_index < word_count; ++word_index) {
        scores_[word_index][v] = PackedLanes::pack([&](int i) HWY_ATTR {
          return hn::Mul(scores_[(word_index * PackedLanes::values_per_word) + i][v],
                         inverse_scale);
        });
      }
    }
    multiply<PackedLanes>(
        {packed_values_, task_.head_size, 1, channel_count_}, scores_, word_count,
        tile.vector_count,
        [&, output_sums = tile.output_sums](int channel, int v, Vector sum) HWY_ATTR {
          output_sums[channel][v] = hn::MulAdd(
              sum, weight_scales[v], hn::Mul(output_sums[channel][v], rescale_factors[v]));
        });
  }

  void store_outputs(QueryTile& tile, std::vector<bool>& is_pending) {
    VectorGroup score_bounds;
    for (int v = 0; v < tile.vector_count; ++v) {
      const Vector inverse = hn::Div(hn::Set(d, 1), tile.weight_sum[v]);
      score_bounds[v] =
          hn::Mul(hn::Mul(tile.query_scales[v], hn::Mul(tile.weighted_key_scales[v], inverse)),
                  hn::Set(d, max_quantized_norm * max_quantized_norm * task_.softcap.value_or(1)));
      for (int channel = 0; channel < channel_count_; ++channel) {
        tile.output_sums[channel][v] = hn::Mul(tile.output_sums[channel][v], inverse);
      }
    }
    transpose(as_floats(*tile.output_sums), channel_count_, tile.vector_count * lanes,
              group_lane_count, packed_keys_, channel_count_);
    const float* output = packed_keys_;
    for (int i = 0; i < tile.query_count; ++i, output += channel_count_) {
      if (!is_pending[tile.first_query + i]) continue;
      std::copy_n(output, task_.head_size, task_.outputs + get_query_offset(tile.first_query + i));
      is_pending[tile.first_query + i] = as_floats(score_bounds)[i] > max_int16_score;
    }
  }

  VectorGroup scores_[key_block_size + 1];
  float key_scales_[key_block_size];
  float value_scales_[key_block_size];
  const AttentionTask& task_;
  HeadQuantizer<PackedLanes, key_block_size> quantizer_{task_.head_size};
  int channel_count_, word_count_;  // Per padded head.
  std::vector<QueryTile> tiles_;
  AlignedBytes scratch_;
  float* packed_keys_;    // Indexed by key. Also scratch space for queries and outputs.
  float* packed_values_;  // Indexed by the keys packed in a word, then by channel.
};

void attend_tiles(const AttentionTask& task) {
  std::vector<bool> is_pending(task.positions.size() * task.head_count, true);
  if (task.use_int16) AttentionKernel<PackedInt16>(task).run(is_pending);
  if (std::ranges::count(is_pending, true) > 0) AttentionKernel<PackedF32>(task).run(is_pending);
}

}  // namespace
}  // namespace forevec::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace forevec::cpu {

HWY_EXPORT(attend_tiles);
void attend(const AttentionTask& task) { HWY_DYNAMIC_DISPATCH(attend_tiles)(task); }

}  // namespace forevec::cpu
#endif
