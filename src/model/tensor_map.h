#pragma once

#include <filesystem>
#include <map>
#include <set>
#include <string>

#include "model/safetensors.h"

namespace forevec {

// The tensors of a checkpoint or adapter, keyed by their names without wrapper prefixes. It tracks
// which were consumed, because an unused tensor indicates an unsupported architecture.
class TensorMap {
 public:
  explicit TensorMap(const std::filesystem::path& path);

  [[nodiscard]] const Safetensors& files() const { return files_; }
  [[nodiscard]] bool contains(const std::string& name) const;
  [[nodiscard]] const Tensor& get(const std::string& name, const Shape& shape) const;
  Tensor consume(const std::string& name, const Shape& shape);

  // Throws if no tensor was consumed, or if an unconsumed tensor could affect the output.
  void check_all_consumed() const;

 private:
  Safetensors files_;
  std::map<std::string, std::string> stored_names_;
  std::set<std::string> consumed_names_;
};

}  // namespace forevec
