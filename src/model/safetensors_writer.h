#pragma once

#include <filesystem>
#include <span>
#include <string>
#include <vector>

#include "model/safetensors.h"

namespace forevec {

struct NamedTensor {
  std::string name;
  Shape shape;
  std::span<const float> values;
};

// Writes `tensors` atomically, as F32.
void write_safetensors(const std::filesystem::path& path, const std::vector<NamedTensor>& tensors,
                       const Metadata& metadata = {});

}  // namespace forevec
