#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "backends/cpu/cpu_engine.h"
#include "backends/cpu/linear.h"
#include "base/cache.h"

namespace forevec::cpu {

// A model's packed layers, memory-mapped from the disk cache, or packed and stored on a miss.
class PackedWeightCache {
 public:
  PackedWeightCache(const ModelConfig& config, const Weights& weights, const Settings& settings);

  // Returns at least the first `depth` layers. Their addresses stay valid when a later call adds
  // more.
  std::span<const PreparedLayer> get_layers(int depth);

  // Identifies the weights, their packing and the instruction set.
  [[nodiscard]] std::string get_cache_key(Precision precision) const;

 private:
  void check_memory(int depth) const;

  // These fill the entries of `layers` that are empty and not yet loaded.
  void choose_precisions(std::vector<SharedBytes>& layers);
  void load_layers(std::vector<SharedBytes>& layers) const;

  const ModelConfig& config_;
  const Weights& weights_;
  const Settings& settings_;
  std::vector<Precision> precisions_;  // One per model layer.
  std::vector<SharedBytes> packed_layers_;
  std::vector<PreparedLayer> layers_;
};

}  // namespace forevec::cpu
