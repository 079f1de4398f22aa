#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <vector>

#include "backends/torch/plugin/tensors.h"
#include "backends/torch/trainer.h"

namespace forevec::libtorch {

// Sums a dense f32 tensor over all ranks, in place.
void all_reduce(const Ranks& ranks, const Tensor& tensor);

// The trainable parameters in f32, and their AdamW state.
class Parameters {
 public:
  enum class Kind : std::uint8_t { matrix, vector, look_ahead };

  // Concatenates `slices` along dimension 0 into one parameter. Returns one leaf tensor per slice,
  // which shares the parameter's storage and accumulates into its gradient.
  Tensors add(const std::string& name, Kind kind, const Tensors& slices);

  [[nodiscard]] std::vector<Parameter> list_parameters() const;
  [[nodiscard]] const Tensor& get_slot(const std::string& name, Slot slot) const;

  void clear_gradients();
  void all_reduce_gradients(const Ranks& ranks);
  [[nodiscard]] float compute_gradient_norm() const;
  void update(const AdamW& optimizer, const Step& step, float gradient_norm);

 private:
  struct Entry {
    std::string name;
    Kind kind;
    std::array<Tensor, 3> slots;
  };

  std::vector<Entry> entries_;
  Tensors gradients_;
};

}  // namespace forevec::libtorch
