#include "backends/torch/plugin/parameters.h"

#include <ATen/ops/_foreach_mul.h>
#include <ATen/ops/_foreach_norm.h>
#include <ATen/ops/_foreach_zero.h>
#include <ATen/ops/_fused_adamw.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/stack.h>
#include <ATen/ops/zeros_like.h>

#include <algorithm>
#include <stdexcept>

namespace forevec::libtorch {

void all_reduce(const Ranks& ranks, const Tensor& tensor) {
  if (ranks.world_size == 1) return;
  ranks.all_reduce({tensor.mutable_data_ptr<float>(), tensor.numel(),
                    tensor.is_cuda() ? std::optional<int>(tensor.get_device()) : std::nullopt});
}

Tensors Parameters::add(const std::string& name, Kind kind, const Tensors& slices) {
  const Tensor value = at::cat(slices);
  entries_.push_back({name, kind, {value, at::zeros_like(value), at::zeros_like(value)}});
  gradients_.push_back(at::zeros_like(value));

  Tensors leaves;
  std::int64_t first_row = 0;
  for (const Tensor& slice : slices) {
    const Tensor leaf = value.narrow(0, first_row, slice.size(0)).detach().requires_grad_();
    leaf.mutable_grad() = gradients_.back().narrow(0, first_row, slice.size(0));
    leaves.push_back(leaf);
    first_row += slice.size(0);
  }
  return leaves;
}

std::vector<Parameter> Parameters::list_parameters() const {
  std::vector<Parameter> result;
  for (const Entry& entry : entries_) result.push_back({entry.name, entry.slots[0].sizes().vec()});
  return result;
}

const Tensor& Parameters::get_slot(const std::string& name, Slot slot) const {
  const auto entry = std::ranges::find(entries_, name, &Entry::name);
  if (entry == entries_.end()) throw std::invalid_argument("no parameter is named " + name);
  return entry->slots[static_cast<int>(slot)];
}

void Parameters::clear_gradients() { at::_foreach_zero_(gradients_); }

// Reduces in buckets: one call per tensor would be slow, and a single call would double the
// gradient memory.
void Parameters::all_reduce_gradients(const Ranks& ranks) {
  if (ranks.world_size == 1) return;
  constexpr std::int64_t bucket_size = 1 << 24;
  for (auto next = gradients_.begin(); next != gradients_.end();) {
    Tensors flat_gradients;
    std::vector<std::int64_t> sizes;
    for (std::int64_t size = 0; next != gradients_.end() && size < bucket_size; ++next) {
      flat_gradients.push_back(next->view({-1}));
      size += sizes.emplace_back(next->numel());
    }
    const Tensor bucket = at::cat(flat_gradients);
    all_reduce(ranks, bucket);
    const Tensors sums = bucket.split_with_sizes(sizes);
    for (std::size_t i = 0; i < flat_gradients.size(); ++i) flat_gradients[i].copy_(sums[i]);
  }
}

float Parameters::compute_gradient_norm() const {
  return at::stack(at::_foreach_norm(gradients_)).norm().item<float>();
}

void Parameters::update(const AdamW& optimizer, const Step& step, float gradient_norm) {
  if (optimizer.max_grad_norm > 0 && gradient_norm > optimizer.max_grad_norm) {
    at::_foreach_mul_(gradients_, optimizer.max_grad_norm / gradient_norm);
  }
  const Tensor step_count = gradients_[0].new_full({}, step.index + 1);
  for (const Kind kind : {Kind::matrix, Kind::vector, Kind::look_ahead}) {
    Tensors values, gradients, first_moments, second_moments;
    for (std::size_t i = 0; i < entries_.size(); ++i) {
      if (entries_[i].kind != kind) continue;
      const auto& [value, first_moment, second_moment] = entries_[i].slots;
      values.push_back(value);
      gradients.push_back(gradients_[i]);
      first_moments.push_back(first_moment);
      second_moments.push_back(second_moment);
    }
    if (values.empty()) continue;
    const double learning_rate =
        kind == Kind::look_ahead ? step.look_ahead_learning_rate : step.learning_rate;
    at::_fused_adamw_(values, gradients, first_moments, second_moments, {},
                      Tensors(values.size(), step_count), learning_rate, optimizer.beta1,
                      optimizer.beta2, kind == Kind::matrix ? optimizer.weight_decay : 0,
                      optimizer.epsilon,
                      /*amsgrad=*/false, /*maximize=*/false);
  }
}

}  // namespace forevec::libtorch
