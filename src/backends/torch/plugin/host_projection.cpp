#include "backends/torch/plugin/host_projection.h"

#include <ATen/Parallel.h>

namespace forevec::libtorch {
namespace {

// The rows of a dense matrix that one thread processes.
struct RowRange {
  [[nodiscard]] float* get_data(const Tensor& x) const {
    return x.mutable_data_ptr<float>() + (first_row * x.size(1));
  }
  [[nodiscard]] MatrixView get_view(const Tensor& x) const {
    return {get_data(x), row_count, static_cast<int>(x.size(1))};
  }

  int worker_index;
  std::int64_t first_row;
  int row_count;
};

// Uses PyTorch's thread pool. The host library's may belong to another OpenMP runtime, and two
// alternating pools would spin-wait on the same cores.
void parallel_for_rows(const Tensor& x, const std::function<void(const RowRange&)>& function) {
  at::parallel_for(0, x.size(0), 8, [&](std::int64_t begin, std::int64_t end) {
    function({at::get_thread_num(), begin, static_cast<int>(end - begin)});
  });
}

MatrixView get_full_view(const Tensor& x) {
  return RowRange{0, 0, static_cast<int>(x.size(0))}.get_view(x);
}

void multiply_frozen(const Linear& linear, Direction direction, const RowRange& rows,
                     const Tensor& input, const Tensor& output) {
  linear.frozen_kernels->multiply(rows.worker_index, linear.layer_index, linear.component,
                                  direction, rows.row_count, rows.get_data(input),
                                  rows.get_data(output));
}

Tensor multiply_frozen(const Linear& linear, Direction direction, const Tensor& input,
                       std::int64_t width) {
  Tensor output = input.new_empty({input.size(0), width});
  parallel_for_rows(input, [&](const RowRange& rows) {
    multiply_frozen(linear, direction, rows, input, output);
  });
  return output;
}

// Each thread runs all steps on its rows while they are in its cache. Writes scale * down(x) to
// `low_rank`.
Tensor lora_forward(const Linear& linear, const Tensor& x, const Tensor& low_rank) {
  const Linear::Adapter& adapter = *linear.adapter;
  const FrozenLinearKernels& frozen_kernels = *linear.frozen_kernels;
  Tensor y = x.new_empty({x.size(0), linear.output_count});
  parallel_for_rows(x, [&](const RowRange& rows) {
    frozen_kernels.accumulate_matmul(adapter.scale, rows.get_view(x),
                                     get_full_view(adapter.down).transposed(),
                                     rows.get_data(low_rank));
    multiply_frozen(linear, Direction::forward, rows, x, y);
    frozen_kernels.accumulate_matmul(1, rows.get_view(low_rank),
                                     get_full_view(adapter.up).transposed(), rows.get_data(y));
  });
  return y;
}

// Returns the gradients of `x` and of the adapter's two matrices, given the output's `gradient`.
Tensors lora_backward(const Linear& linear, const Tensor& x, const Tensor& low_rank,
                      const Tensor& gradient) {
  const Linear::Adapter& adapter = *linear.adapter;
  const FrozenLinearKernels& frozen_kernels = *linear.frozen_kernels;
  const Tensor x_gradient = x.requires_grad() ? x.new_empty(x.sizes()) : Tensor();
  const Tensor low_rank_gradient = low_rank.new_zeros(low_rank.sizes());
  // One row per thread, so that the summation order is deterministic.
  const Tensor down_gradients = x.new_zeros({at::get_num_threads(), adapter.down.numel()});
  const Tensor up_gradients = x.new_zeros({at::get_num_threads(), adapter.up.numel()});
  parallel_for_rows(x, [&](const RowRange& rows) {
    const RowRange worker_row{rows.worker_index, rows.worker_index, 1};
    frozen_kernels.accumulate_matmul(adapter.scale, rows.get_view(gradient),
                                     get_full_view(adapter.up), rows.get_data(low_rank_gradient));
    frozen_kernels.accumulate_matmul(1, rows.get_view(gradient).transposed(),
                                     rows.get_view(low_rank), worker_row.get_data(up_gradients));
    frozen_kernels.accumulate_matmul(1, rows.get_view(low_rank_gradient).transposed(),
                                     rows.get_view(x), worker_row.get_data(down_gradients));
    if (!x_gradient.defined()) return;
    multiply_frozen(linear, Direction::backward, rows, gradient, x_gradient);
    frozen_kernels.accumulate_matmul(1, rows.get_view(low_rank_gradient),
                                     get_full_view(adapter.down), rows.get_data(x_gradient));
  });
  return {x_gradient, down_gradients.sum(0).view_as(adapter.down),
          up_gradients.sum(0).view_as(adapter.up)};
}

}  // namespace

Tensor project_on_host(const Linear& linear, const Tensor& x) {
  if (!linear.adapter) {
    return apply_custom_function(
        {x},
        [&] {
          return Tensors{multiply_frozen(linear, Direction::forward, x, linear.output_count)};
        },
        [&linear, input_count = x.size(1)](const Tensors& gradients) {
          return Tensors{
              multiply_frozen(linear, Direction::backward, gradients[0].contiguous(), input_count)};
        })[0];
  }
  const Tensor low_rank = x.new_zeros({x.size(0), linear.adapter->down.size(0)});
  return apply_custom_function(
      {x, linear.adapter->down, linear.adapter->up},
      [&] { return Tensors{lora_forward(linear, x, low_rank)}; },
      [&linear, x, low_rank](const Tensors& gradients) {
        return lora_backward(linear, x, low_rank, gradients[0].contiguous());
      })[0];
}

}  // namespace forevec::libtorch
