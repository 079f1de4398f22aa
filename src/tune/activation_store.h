#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "base/matrix.h"
#include "recipe/recipe.h"

namespace forevec {

// Stores each input's pooled vector per site and layer, for one template. The data can exceed
// memory, so it is written to an unlinked temporary file.
class ActivationStore {
 public:
  // Each readout must have exactly one layer.
  ActivationStore(std::vector<Readout> readouts, const ModelConfig& model_config, int row_count);
  ActivationStore(const ActivationStore&) = delete;
  ActivationStore& operator=(const ActivationStore&) = delete;
  ~ActivationStore();

  [[nodiscard]] const std::vector<Readout>& readouts() const { return readouts_; }

  // `vectors` has one entry per readout, or none for an empty text, whose row stays zero.
  void write(int row, std::span<const std::vector<float>> vectors);

  // Returns the vectors of the first `row_count` inputs.
  [[nodiscard]] Matrix read(Site site, int layer, int row_count) const;
  [[nodiscard]] Matrix read_mean(Site site, std::span<const int> layers, int row_count) const;

 private:
  std::vector<Readout> readouts_;
  std::vector<int> widths_;
  // Start of each readout's rows, followed by the file size.
  std::vector<std::size_t> byte_offsets_;
  int descriptor_ = -1;
};

}  // namespace forevec
