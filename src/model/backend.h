#pragma once

#include <concepts>
#include <optional>
#include <utility>
#include <vector>

#include "model/batch.h"
#include "model/batch_layout.h"
#include "model/weights.h"

namespace forevec {

// The kernels of a backend, without model logic. `Activations` is a matrix with one row per token;
// an operation that takes one by value may modify it in place. The operations are coarse-grained so
// that a backend can fuse kernels within them.
template <class B>
concept Backend = requires(B backend, B::Activations x, const B::Activations& activations,
                           const B::Input& input, const B::Norm& norm, const B::Linear& linear,
                           const std::optional<typename B::Linear>& gate, const BatchLayout& layout,
                           const RowIndices& row_indices,
                           const std::vector<PoolingIndices>& pools) {
  // Normalizes each group of consecutive channels; the group size is the size of the norm's weight.
  { backend.apply_norm(activations, norm) } -> std::same_as<typename B::Activations>;

  // Applies the norm, if any, and converts to the input format of `linear` and of the layers that
  // share its input.
  { backend.prepare_linear_input(linear, activations, &norm) } -> std::same_as<typename B::Input>;

  { backend.apply_linear(linear, input) } -> std::same_as<typename B::Activations>;

  // activation(gate(input)) * up(input), or activation(up(input)) without a gate.
  { backend.project_gate_up(gate, linear, input) } -> std::same_as<typename B::Activations>;

  // Applies RoPE to each head of the rows at `row_indices`, using one of the layout's tables.
  {
    backend.apply_rope(std::move(x), layout.rope_tables[0], row_indices)
  } -> std::same_as<typename B::Activations>;

  // Attention of the queries at `row_indices` over the keys and values of all rows, within an
  // optional sliding window.
  {
    backend.attend(activations, row_indices, activations, activations, layout, std::optional<int>())
  } -> std::same_as<typename B::Activations>;

  { backend.add(std::move(x), activations) } -> std::same_as<typename B::Activations>;

  { backend.gather_rows(activations, row_indices) } -> std::same_as<typename B::Activations>;

  // Returns one row per entry of `pools`: the mean of the indexed rows, times a weight.
  { backend.pool_rows(activations, pools, 1.0F) } -> std::same_as<typename B::Activations>;
};

template <Backend B>
using Layer = LayerParameters<typename B::Norm, typename B::Linear>;

}  // namespace forevec
