#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace forevec::test {

struct FloatTensor {
  std::vector<int> shape;
  std::vector<float> values;
};

using FloatTensors = std::map<std::string, FloatTensor>;

// Returns the bytes of a safetensors file, without checking that `header` matches `data`.
inline std::string serialize_safetensors(std::string_view header, std::string_view data) {
  const std::uint64_t size = header.size();
  return std::string(reinterpret_cast<const char*>(&size), sizeof size).append(header).append(data);
}

inline std::string serialize_safetensors(const FloatTensors& tensors) {
  std::string header = R"({"__metadata__":{"format":"pt"})";
  std::string data;
  for (const auto& [name, tensor] : tensors) {
    std::string shape;
    for (const int size : tensor.shape) shape += (shape.empty() ? "" : ",") + std::to_string(size);
    header.append(",\"").append(name).append(R"(":{"dtype":"F32","shape":[)").append(shape);
    header += R"(],"data_offsets":[)" + std::to_string(data.size()) + ",";
    data.append(reinterpret_cast<const char*>(tensor.values.data()),
                tensor.values.size() * sizeof(float));
    header += std::to_string(data.size()) + "]}";
  }
  return serialize_safetensors(header + "}", data);
}

}  // namespace forevec::test
