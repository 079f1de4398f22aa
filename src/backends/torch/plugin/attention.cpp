#include "backends/torch/plugin/attention.h"

#include <ATen/ops/_flash_attention_forward.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/scaled_dot_product_attention.h>
#include <ATen/ops/zeros.h>

#include <algorithm>
#include <limits>
#include <ranges>

namespace forevec::libtorch {
namespace {

// These bound the memory of one kernel call. Each block has a copy of its keys.
constexpr std::int64_t max_keys_per_call = 1 << 17;
constexpr std::int64_t max_scores_per_call = 1 << 26;
constexpr int max_padded_queries = 512;

// Outside every query's window.
constexpr int padding_position = 1 << 30;

// Returns an undefined tensor if `rows` is 0, 1, ..., `row_count` - 1.
Tensor make_gather_indices(const DeviceContext& device_context, const std::vector<int>& rows,
                           std::size_t row_count) {
  const bool is_identity =
      std::ranges::equal(rows, std::views::iota(0, static_cast<int>(row_count)));
  return is_identity ? Tensor() : device_context.upload_indices(rows);
}

Tensor gather_rows(const Tensor& x, const Tensor& rows) {
  return rows.defined() ? x.index_select(0, rows) : x;
}

}  // namespace

// Flash attention needs an Ampere GPU, a head size that is a multiple of 8 up to 256, and a PyTorch
// build that includes it. One trial call checks all three.
bool has_flash_attention(const ModelConfig& config, const DeviceContext& device_context) {
  if (config.attention_softcap || !config.relative_attention_bias.empty() ||
      device_context.dtype != at::kBFloat16)
    return false;
  const Tensor dummy_heads = at::zeros(
      {2, 1, config.head_size}, at::dtype(device_context.dtype).device(device_context.device));
  const Tensor cu_seqlens = device_context.upload_indices(std::vector{0, 2}, at::kInt);
  try {
    at::_flash_attention_forward(dummy_heads, dummy_heads, dummy_heads, cu_seqlens, cu_seqlens, 2,
                                 2, 0.0, true, false);
    return true;
  } catch (const c10::Error&) {
    return false;
  }
}

// Flash attention aligns a sliding window with a block's last key. In a bidirectional model, that
// key is guaranteed to match the last query only if all rows are selected.
Attention::Attention(const ModelConfig& config, const DeviceContext& device_context,
                     bool use_flash_attention, const BatchLayout& layout, const RowIndices& rows,
                     std::optional<int> window)
    : config_(config),
      is_packed_(use_flash_attention &&
                 (!config.is_bidirectional || !window || rows.size() == layout.rows.size())),
      has_window_(window.has_value()),
      window_extent_(std::min(window.value_or(padding_position), layout.key_count) - 1) {
  if (!config.relative_attention_bias.empty()) {
    relative_bias_ =
        device_context.upload(config.relative_attention_bias).view({config.head_count, -1}).t();
  }
  std::vector<Block> blocks = find_blocks(layout, rows);
  if (is_packed_ && blocks.size() > 1) split_shared_prefix(blocks, layout, device_context);
  std::vector<int> result_indices(rows.size());
  int output_row_count = 0;
  for (std::span<const Block> remaining_blocks(blocks); !remaining_blocks.empty();
       remaining_blocks = remaining_blocks.subspan(groups_.back().block_count)) {
    Group& group = groups_.emplace_back(make_first_group(remaining_blocks));
    std::vector<int> query_rows, key_rows, query_offsets, key_offsets;
    for (const Block& block : remaining_blocks.first(group.block_count)) {
      if (is_packed_) {
        query_offsets.push_back(static_cast<int>(query_rows.size()));
        key_offsets.push_back(static_cast<int>(key_rows.size()));
      }
      // Pad by repeating the last row, so that every query has at least one visible key.
      for (int i = 0; i < (is_packed_ ? block.query_count : group.max_query_count);
           ++i, ++output_row_count) {
        const int query_index = std::min(i, block.query_count - 1);
        if (i == query_index) result_indices[block.first_query + i] = output_row_count;
        query_rows.push_back(block.first_query + query_index);
        if (!is_packed_) query_offsets.push_back(block.query_position + query_index);
      }
      const int key_count = static_cast<int>(block.key_rows.size());
      for (int i = 0; i < (is_packed_ ? key_count : group.max_key_count); ++i) {
        key_rows.push_back(block.key_rows[std::min(i, key_count - 1)]);
        if (!is_packed_)
          key_offsets.push_back(i < key_count ? block.key_position + i : padding_position);
      }
    }
    if (is_packed_) {
      query_offsets.push_back(static_cast<int>(query_rows.size()));
      key_offsets.push_back(static_cast<int>(key_rows.size()));
    }
    group.query_rows = make_gather_indices(device_context, query_rows, rows.size());
    group.key_rows = make_gather_indices(device_context, key_rows, layout.key_count);
    group.query_offsets = device_context.upload_indices(query_offsets, at::kInt);
    group.key_offsets = device_context.upload_indices(key_offsets, at::kInt);
    if (shared_key_rows_.defined()) {
      group.shared_query_offsets =
          device_context.upload_indices(std::vector{0, query_offsets.back()}, at::kInt);
    }
  }
  result_indices_ = make_gather_indices(device_context, result_indices, output_row_count);
}

std::vector<Attention::Block> Attention::find_blocks(const BatchLayout& layout,
                                                     const RowIndices& rows) const {
  std::vector<Block> blocks;
  for (int i = 0; i < std::ssize(rows); ++i) {
    const int row = rows[i];
    if (i == 0 || row != rows[i - 1] + 1 ||
        layout.segment_indices[row] != layout.segment_indices[row - 1] ||
        (!is_packed_ && blocks.back().query_count == max_padded_queries)) {
      const int position = layout.positions[row];
      blocks.push_back({.first_query = i,
                        .query_position = position,
                        .key_position = std::max(position - window_extent_, 0)});
    }
    Block& block = blocks.back();
    ++block.query_count;
    const std::span<const int> sequence = layout.key_rows[layout.segment_indices[row]];
    const int end = layout.positions[row] + 1 + (config_.is_bidirectional ? window_extent_ : 0);
    block.key_rows =
        sequence.first(std::min<int>(end, std::ssize(sequence))).subspan(block.key_position);
  }
  if (!is_packed_) {
    std::ranges::stable_sort(blocks, {}, [](const Block& block) {
      return std::pair(block.query_count, block.key_rows.size());
    });
  }
  return blocks;
}

// Removes from `blocks` the cached keys that all of them start with, if every query sees all of its
// sequence. Training has no cached keys, so no gradient needs to pass through the merge.
void Attention::split_shared_prefix(std::vector<Block>& blocks, const BatchLayout& layout,
                                    const DeviceContext& device_context) {
  if (layout.get_max_sequence_length() > window_extent_ + 1) return;
  const auto is_same_cached_row = [&](int row, int other_row) {
    return row == other_row && row >= std::ssize(layout.rows);
  };
  std::span<const int> shared_rows = blocks.front().key_rows;
  for (const Block& block : blocks) {
    shared_rows = {shared_rows.begin(),
                   std::ranges::mismatch(shared_rows, block.key_rows, is_same_cached_row).in1};
  }
  if (shared_rows.empty()) return;
  for (Block& block : blocks) block.key_rows = block.key_rows.subspan(shared_rows.size());
  shared_key_rows_ = device_context.upload_indices(shared_rows);
  shared_key_offsets_ =
      device_context.upload_indices(std::vector{0, static_cast<int>(shared_rows.size())}, at::kInt);
}

// Groups as many leading `blocks` as fit the limits, with at most a third of the cost spent on
// padding.
Attention::Group Attention::make_first_group(std::span<const Block> blocks) const {
  // The offset of 16 models the fixed cost of gathering each row.
  const auto estimate_cost = [](std::int64_t query_count, std::int64_t key_count) {
    return (query_count + 16) * (key_count + 16);
  };
  Group group;
  std::int64_t key_count = 0;
  std::int64_t total_cost = 0;
  for (const Block& block : blocks) {
    const Group extended_group{
        .block_count = group.block_count + 1,
        .max_query_count = std::max(group.max_query_count, block.query_count),
        .max_key_count = std::max<int>(group.max_key_count, std::ssize(block.key_rows))};
    key_count += std::ssize(block.key_rows);
    total_cost += estimate_cost(block.query_count, std::ssize(block.key_rows));
    const std::int64_t padded_cost =
        extended_group.block_count *
        estimate_cost(extended_group.max_query_count, extended_group.max_key_count);
    const bool is_within_limits =
        is_packed_ || (2 * padded_cost <= 3 * total_cost &&
                       padded_cost * config_.head_count <= max_scores_per_call);
    if (group.block_count > 0 && (key_count > max_keys_per_call || !is_within_limits)) break;
    group = extended_group;
  }
  return group;
}

Tensor Attention::operator()(const Tensor& queries, const Tensor& keys,
                             const Tensor& values) const {
  Tensors results;
  for (const Group& group : groups_) {
    const auto gather_heads = [&](const Tensor& x, const Tensor& rows) {
      return gather_rows(x.to(values.scalar_type()), rows).unflatten(1, {-1, config_.head_size});
    };
    const Tensor q = gather_heads(queries, group.query_rows);
    const Tensor k = gather_heads(keys, group.key_rows);
    const Tensor v = gather_heads(values, group.key_rows);
    Tensor result;
    if (shared_key_rows_.defined()) {
      result = attend_in_cascade(group, q, k, v, gather_heads(keys, shared_key_rows_),
                                 gather_heads(values, shared_key_rows_));
    } else {
      result = is_packed_ ? attend_packed(group, q, k, v, !config_.is_bidirectional).first
                          : attend_padded(group, q, k, v);
    }
    results.push_back(result.reshape({-1, queries.size(1)}));
  }
  return gather_rows(results.size() == 1 ? results[0] : at::cat(results), result_indices_);
}

// A block's last query is at its last key, which is how the kernel aligns its causal mask. A
// maximum of one query would select the decoding kernel, whose softmax statistics have a different
// layout.
std::pair<Tensor, Tensor> Attention::attend_packed(const Group& group, const Tensor& queries,
                                                   const Tensor& keys, const Tensor& values,
                                                   bool is_causal) const {
  const std::int64_t window_left = has_window_ && !shared_key_rows_.defined() ? window_extent_ : -1;
  const std::int64_t window_right = is_causal ? 0 : window_left;
  const auto results = at::_flash_attention_forward(
      queries, keys, values, group.query_offsets, group.key_offsets,
      std::max(group.max_query_count, 2), group.max_key_count, /*dropout_p=*/0.0, is_causal,
      /*return_debug_mask=*/false, std::optional<double>(config_.attention_scale),
      std::optional(window_left), std::optional(window_right));
  return {std::get<0>(results), std::get<1>(results)};
}

// The two softmaxes are merged with weights proportional to their denominators.
Tensor Attention::attend_in_cascade(const Group& group, const Tensor& queries, const Tensor& keys,
                                    const Tensor& values, const Tensor& shared_keys,
                                    const Tensor& shared_values) const {
  const Group shared_group{.block_count = 1,
                           .max_query_count = static_cast<int>(queries.size(0)),
                           .max_key_count = static_cast<int>(shared_keys.size(0)),
                           .query_offsets = group.shared_query_offsets,
                           .key_offsets = shared_key_offsets_};
  const auto [output, lse] = attend_packed(group, queries, keys, values, /*is_causal=*/true);
  const auto [shared_output, shared_lse] =
      attend_packed(shared_group, queries, shared_keys, shared_values, /*is_causal=*/false);
  TORCH_CHECK(lse.dim() == 2 && lse.size(0) == config_.head_count,
              "expected a log-sum-exp by head and row, but got the shape ", lse.sizes());
  const Tensor difference = shared_lse.sub(lse).t().unsqueeze(2);
  return output.mul(difference.neg().sigmoid())
      .addcmul_(shared_output, difference.sigmoid())
      .to(output.scalar_type());
}

Tensor Attention::attend_padded(const Group& group, Tensor queries, Tensor keys,
                                Tensor values) const {
  for (Tensor* x : {&queries, &keys, &values})
    *x = x->unflatten(0, {group.block_count, -1}).transpose(1, 2);
  const Tensor distances = group.query_offsets.view({group.block_count, 1, -1, 1})
                               .sub(group.key_offsets.view({group.block_count, 1, 1, -1}));
  const Tensor is_visible =
      distances.le(window_extent_)
          .logical_and_(distances.ge(config_.is_bidirectional ? -window_extent_ : 0));
  if (!config_.attention_softcap) {
    Tensor mask = is_visible;
    if (relative_bias_.defined()) {
      // Padding keys lie past the table, and are not visible.
      const Tensor indices =
          distances.add(config_.max_position_embeddings - 1).clamp_min(0).flatten();
      mask =
          relative_bias_.index_select(0, indices)
              .view({group.block_count, distances.size(2), distances.size(3), config_.head_count})
              .permute({0, 3, 1, 2})
              .masked_fill(is_visible.logical_not(), -std::numeric_limits<float>::infinity())
              .to(queries.scalar_type())
              .contiguous();
    }
    return at::scaled_dot_product_attention(queries, keys, values, mask, 0.0, false,
                                            config_.attention_scale, /*enable_gqa=*/true)
        .transpose(1, 2);
  }

  // No fused kernel supports soft-capping.
  const float softcap = *config_.attention_softcap;
  const auto repeat_kv_heads = [&](const Tensor& x) {
    return x.to(at::kFloat).repeat_interleave(config_.head_count / config_.kv_head_count, 1);
  };
  const Tensor scores = queries.to(at::kFloat).matmul(repeat_kv_heads(keys).mT());
  return scores.mul(config_.attention_scale / softcap)
      .tanh()
      .mul(softcap)
      .masked_fill(is_visible.logical_not(), -std::numeric_limits<float>::infinity())
      .softmax(-1)
      .matmul(repeat_kv_heads(values))
      .transpose(1, 2);
}

}  // namespace forevec::libtorch
