#include "backends/torch/plugin/row_functions.h"

#include <ATen/Parallel.h>
#include <ATen/ops/gelu.h>
#include <ATen/ops/gelu_backward.h>
#include <ATen/ops/layer_norm.h>
#include <ATen/ops/rms_norm.h>
#include <ATen/ops/silu.h>
#include <ATen/ops/silu_backward.h>

#include <cmath>

namespace forevec::libtorch {
namespace {

// CPU kernel. Returns the RMSNorm of `x` or, if the output's `gradient` is defined, the gradient of
// `x`.
Tensor run_rms_norm_kernel(const Tensor& x, const Tensor& weight, float epsilon,
                           const Tensor& gradient) {
  Tensor result = x.new_empty(x.sizes());
  const std::int64_t width = x.size(1);
  const auto* inputs = x.const_data_ptr<float>();
  const auto* weights = weight.const_data_ptr<float>();
  const float* gradients = gradient.defined() ? gradient.const_data_ptr<float>() : nullptr;
  auto* outputs = result.mutable_data_ptr<float>();
  at::parallel_for(0, x.size(0), 16, [=](std::int64_t begin, std::int64_t end) {
    for (std::int64_t start = begin * width; start < end * width; start += width) {
      const float* input_row = inputs + start;
      const float* factors = gradients != nullptr ? gradients + start : input_row;
      float* output = outputs + start;
      float sum_of_squares = 0;
      float dot_product = 0;
#pragma omp simd reduction(+ : sum_of_squares, dot_product)
      for (std::int64_t i = 0; i < width; ++i) {
        sum_of_squares += input_row[i] * input_row[i];
        dot_product += factors[i] * weights[i] * input_row[i];
      }
      const float scale = 1 / std::sqrt((sum_of_squares / width) + epsilon);
      const float input_coefficient =
          gradients != nullptr ? dot_product * scale * scale / width : 0;
#pragma omp simd
      for (std::int64_t i = 0; i < width; ++i) {
        output[i] = ((factors[i] * weights[i]) - (input_coefficient * input_row[i])) * scale;
      }
    }
  });
  return result;
}

const char* get_gelu_approximation(Activation activation) {
  return activation == Activation::gelu ? "none" : "tanh";
}

// `sign` = -1 applies the inverse rotation.
Tensor apply_rotation(const Tensor& x, const Tensor& rope_table, int head_size, int sign) {
  const std::int64_t frequency_count = rope_table.size(1) / 2;
  const Tensor cosines = rope_table.narrow(1, 0, frequency_count).unsqueeze(1);
  const Tensor sines = rope_table.narrow(1, frequency_count, frequency_count).unsqueeze(1);
  const auto select_half = [&](const Tensor& rows, int index) {
    return rows.unflatten(1, {-1, head_size}).narrow(2, index * frequency_count, frequency_count);
  };
  Tensor output = x.to(at::kFloat, false, /*copy=*/true, at::MemoryFormat::Contiguous);
  select_half(output, 0).mul_(cosines).addcmul_(select_half(x, 1), sines, -sign);
  select_half(output, 1).mul_(cosines).addcmul_(select_half(x, 0), sines, sign);
  return output;
}

}  // namespace

// PyTorch has a fused RMSNorm kernel only on GPUs.
Tensor normalize(NormKind kind, float epsilon, const Norm& norm, const Tensor& x) {
  const auto& [weight, bias] = norm;
  if (kind == NormKind::layer) return at::layer_norm(x, weight.sizes(), weight, bias, epsilon);
  if (!x.is_cpu() || weight.requires_grad())
    return at::rms_norm(x, weight.sizes(), weight, epsilon);
  const Tensor rows = x.contiguous();
  return apply_custom_function(
      {rows}, [&] { return Tensors{run_rms_norm_kernel(rows, norm.weight, epsilon, {})}; },
      [=](const Tensors& gradients) {
        return Tensors{run_rms_norm_kernel(rows, norm.weight, epsilon, gradients[0].contiguous())};
      })[0];
}

Tensor rotate_heads(const Tensor& x, const Tensor& rope_table, int head_size) {
  return apply_custom_function(
      {x}, [&] { return Tensors{apply_rotation(x, rope_table, head_size, 1)}; },
      [=](const Tensors& gradients) {
        return Tensors{apply_rotation(gradients[0], rope_table, head_size, -1)};
      })[0];
}

Tensor activate(Activation activation, const Tensor& x) {
  return activation == Activation::silu ? at::silu(x)
                                        : at::gelu(x, get_gelu_approximation(activation));
}

// The backward pass recomputes the activation instead of storing it, since these are a layer's
// widest tensors.
Tensor apply_gated_activation(Activation activation, const Tensor& gate, const Tensor& up) {
  return apply_custom_function(
      {gate, up}, [&] { return Tensors{activate(activation, gate).mul_(up)}; },
      [=](const Tensors& gradients) {
        Tensor gate_gradient = gradients[0].mul(up);
        if (activation == Activation::silu) {
          at::silu_backward_out(gate_gradient, gate_gradient, gate);
        } else {
          at::gelu_backward_out(gate_gradient, gate_gradient, gate,
                                get_gelu_approximation(activation));
        }
        return Tensors{gate_gradient, activate(activation, gate).mul_(gradients[0])};
      })[0];
}

}  // namespace forevec::libtorch
