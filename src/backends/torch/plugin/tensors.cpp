#include "backends/torch/plugin/tensors.h"

#include <ATen/Parallel.h>
#include <ATen/ops/embedding_bag.h>
#include <ATen/ops/from_blob.h>
#include <torch/csrc/autograd/autograd.h>
#include <torch/csrc/autograd/custom_function.h>
#include <torch/headeronly/version.h>

#include <utility>

namespace forevec::libtorch {
namespace {

template <class T>
Tensor make_tensor_view(std::span<const T> values) {
  return at::from_blob(const_cast<T*>(values.data()), {std::ssize(values)},
                       at::TensorOptions().dtype<T>());
}

// A copy from pageable memory may block on the GPU's queue, so batch data is staged in pinned
// memory. Weights are not, because PyTorch never frees pinned memory.
Tensor copy_to(const Tensor& tensor, at::Device device) {
  constexpr std::size_t max_pinned_bytes = std::size_t{2} << 20;
  const bool should_pin = !device.is_cpu() && tensor.nbytes() <= max_pinned_bytes;
  return (should_pin ? tensor.pin_memory() : tensor)
      .to(device, tensor.scalar_type(), /*non_blocking=*/true, /*copy=*/true);
}

struct Closures : torch::CustomClassHolder {
  const std::function<Tensors()>* forward = nullptr;
  BackwardFunction backward;
};

struct ClosureNode : torch::autograd::Function<ClosureNode> {
  static Tensors forward(torch::autograd::AutogradContext* context, at::TensorList /*inputs*/,
                         const c10::intrusive_ptr<Closures>& closures) {
    context->set_materialize_grads(false);
    context->saved_data["closures"] = c10::IValue::make_capsule(closures);
    return (*closures->forward)();
  }

  static Tensors backward(torch::autograd::AutogradContext* context, const Tensors& gradients) {
    const auto closures =
        c10::static_intrusive_pointer_cast<Closures>(context->saved_data["closures"].toCapsule());
    Tensors results = std::exchange(closures->backward, {})(gradients);
    results.emplace_back();  // No gradient for `closures`.
    return results;
  }
};

}  // namespace

DeviceContext::DeviceContext(const DeviceOptions& device_options)
    : device(device_options.gpu
                 ? at::Device(at::kCUDA, static_cast<at::DeviceIndex>(*device_options.gpu))
                 : at::Device(at::kCPU)),
      dtype(device_options.use_bf16 ? at::kBFloat16 : at::kFloat),
      thread_count(device_options.thread_count) {}

void DeviceContext::apply_thread_count() const {
  if (at::get_num_threads() != thread_count) at::set_num_threads(thread_count);
}

std::string DeviceContext::describe_hardware() const {
  return device.str() + ", " + std::to_string(thread_count) +
         (thread_count == 1 ? " thread" : " threads") + ", PyTorch " TORCH_VERSION;
}

Tensor DeviceContext::upload(std::span<const float> values) const {
  return copy_to(make_tensor_view(values), device);
}

Tensor DeviceContext::upload(const Matrix& matrix) const {
  return upload(matrix.values).view({matrix.row_count, matrix.column_count});
}

Tensor DeviceContext::upload(const TypedMatrix& matrix, at::ScalarType type) const {
  const at::ScalarType half_type = matrix.dtype == FloatType::bf16 ? at::kBFloat16 : at::kHalf;
  const Tensor view =
      at::from_blob(const_cast<void*>(matrix.data.get()), {matrix.row_count, matrix.column_count},
                    at::dtype(matrix.dtype == FloatType::f32 ? at::kFloat : half_type));
  return copy_to(view, device).to(type);
}

Tensor DeviceContext::upload_indices(std::span<const int> values, at::ScalarType type) const {
  return copy_to(make_tensor_view(values).to(type), device);
}

Tensor DeviceContext::average_rows(const Tensor& x,
                                   const std::vector<PoolingIndices>& pools) const {
  if (pools.empty()) return x.narrow(0, 0, 0);
  std::vector<int> rows;
  std::vector<int> starts;
  for (const PoolingIndices& pool : pools) {
    starts.push_back(static_cast<int>(rows.size()));
    rows.insert(rows.end(), pool.begin(), pool.end());
  }
  constexpr int mean_mode = 1;
  return std::get<0>(at::embedding_bag(x.to(at::kFloat), upload_indices(rows),
                                       upload_indices(starts),
                                       /*scale_grad_by_freq=*/false, mean_mode));
}

std::vector<float> download(const Tensor& tensor) {
  const Tensor host = tensor.detach().to(at::kCPU, at::kFloat).contiguous();
  return {host.const_data_ptr<float>(), host.const_data_ptr<float>() + host.numel()};
}

Tensors apply_custom_function(const Tensors& inputs, const std::function<Tensors()>& forward,
                              BackwardFunction backward) {
  if (!at::GradMode::is_enabled()) return forward();
  const auto closures = c10::make_intrusive<Closures>();
  closures->forward = &forward;
  closures->backward = std::move(backward);
  return ClosureNode::apply(at::TensorList(inputs), closures);
}

void backpropagate(const Tensors& outputs, const Tensors& gradients) {
  Tensors roots;
  Tensors root_gradients;
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    if (!outputs[i].requires_grad() || !gradients[i].defined()) continue;
    roots.push_back(outputs[i]);
    root_gradients.push_back(gradients[i]);
  }
  if (!roots.empty()) torch::autograd::backward(roots, root_gradients);
}

}  // namespace forevec::libtorch
