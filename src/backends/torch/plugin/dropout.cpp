#include "backends/torch/plugin/dropout.h"

#include "backends/torch/plugin/random.h"

namespace forevec::libtorch {
namespace {

constexpr int window_count = 1 << 18;

}  // namespace

Dropout::Dropout(const DeviceContext& device_context, float rate, std::uint64_t seed, int width)
    : device_context_(device_context) {
  std::vector<float> factors(window_count + width - 1);
  for (std::size_t i = 0; i < factors.size(); ++i) {
    factors[i] = hash_to_uniform(combine_hash(seed, i)) < rate ? 0 : 1 / (1 - rate);
  }
  windows_ = device_context.upload(factors).unfold(0, width, 1);
}

// The backward pass gathers the mask again, which costs less than storing it.
Tensor Dropout::operator()(const Tensor& x, const std::vector<std::uint64_t>& keys) const {
  std::vector<int> starts;
  for (const std::uint64_t key : keys) starts.push_back(static_cast<int>(key % window_count));
  const auto apply_mask = [windows = windows_,
                           rows = device_context_.upload_indices(starts)](const Tensors& inputs) {
    return Tensors{windows.index_select(0, rows).mul_(inputs[0])};
  };
  return apply_custom_function({x}, [&] { return apply_mask({x}); }, apply_mask)[0];
}

}  // namespace forevec::libtorch
