#pragma once

#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/json.h"
#include "base/matrix.h"
#include "model/tensor_map.h"

namespace forevec {

// The LoRA weight update `left` x `right`.
struct LowRankUpdate {
  Matrix left;
  Matrix right;

  void add_row(int index, std::span<float> row) const;
};

// The LoRA tensors of one linear module, not yet read from disk.
struct LinearUpdate {
  Tensor left;
  Tensor right;
  std::optional<Tensor> magnitudes;  // DoRA's L2 norm for each merged row.
  float scale = 1;

  // Adds the update to `weights`: the module's rows (outputs x inputs), starting at `first_row`.
  void merge(int first_row, Matrix& weights) const;
};

// Adapter metadata key for a JSON list of the per-channel scales that training applied to the final
// norm's output. It is not a tensor, because PEFT warns about unknown tensors.
inline constexpr const char* channel_scales_key = "forevec.levels";

// A PEFT LoRA adapter.
class Adapter {
 public:
  explicit Adapter(const std::filesystem::path& directory);

  // The LoRA tensors, and any replacements for the base model's tensors.
  [[nodiscard]] TensorMap& tensors() { return tensors_; }
  [[nodiscard]] const TensorMap& tensors() const { return tensors_; }

  // These return nullopt if `module` has no LoRA tensors.
  std::optional<LinearUpdate> load_linear(const std::string& module, int output_count,
                                          int input_count);
  std::optional<LowRankUpdate> load_embedding(const std::string& module, int row_count,
                                              int column_count);

  // Returns an empty vector if the adapter has no channel scales.
  [[nodiscard]] std::vector<float> read_channel_scales(int channel_count) const;

  [[nodiscard]] std::string compute_digest() const;

 private:
  Adapter(const std::filesystem::path& directory, const Json& config);

  int rank_;
  float scale_;
  bool use_dora_;
  TensorMap tensors_;
};

}  // namespace forevec
