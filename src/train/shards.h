#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <string>
#include <vector>

#include "model/safetensors.h"

namespace forevec::training {

struct LazyTensor {
  std::string name;
  Shape shape;
  std::function<std::vector<float>()> load_values;
};

// Writes `name`.safetensors or, above `max_shard_bytes`, shards and an index in Transformers
// format. Holds one shard in memory at a time.
void write_shards(const std::filesystem::path& directory, const std::string& name,
                  const std::vector<LazyTensor>& tensors,
                  std::int64_t max_shard_bytes = 2'000'000'000);

// Returns the path of the single file or the index written by `write_shards`.
std::filesystem::path find_shards(const std::filesystem::path& directory, const std::string& name);

}  // namespace forevec::training
