#include "train/shards.h"

#include <fmt/format.h>

#include <nlohmann/json.hpp>
#include <numeric>

#include "base/directory.h"
#include "model/safetensors_writer.h"

namespace forevec::training {

namespace fs = std::filesystem;

void write_shards(const fs::path& directory, const std::string& name,
                  const std::vector<LazyTensor>& tensors, std::int64_t max_shard_bytes) {
  std::vector<std::vector<const LazyTensor*>> shards;
  std::int64_t total_bytes = 0;
  std::int64_t shard_bytes = 0;
  for (const LazyTensor& tensor : tensors) {
    const std::int64_t bytes = std::accumulate(tensor.shape.begin(), tensor.shape.end(),
                                               std::int64_t{sizeof(float)}, std::multiplies());
    if (shards.empty() || shard_bytes + bytes > max_shard_bytes) {
      shards.emplace_back();
      shard_bytes = 0;
    }
    shards.back().push_back(&tensor);
    shard_bytes += bytes;
    total_bytes += bytes;
  }

  nlohmann::json index;
  index["metadata"]["total_size"] = total_bytes;
  for (std::size_t shard_index = 0; shard_index < shards.size(); ++shard_index) {
    const std::string file_name =
        shards.size() == 1
            ? name + ".safetensors"
            : fmt::format("{}-{:05}-of-{:05}.safetensors", name, shard_index + 1, shards.size());
    std::vector<std::vector<float>> values;
    std::vector<NamedTensor> named_tensors;
    for (const LazyTensor* tensor : shards[shard_index]) {
      named_tensors.push_back(
          {tensor->name, tensor->shape, values.emplace_back(tensor->load_values())});
      index["weight_map"][tensor->name] = file_name;
    }
    write_safetensors(directory / file_name, named_tensors);
  }
  if (shards.size() > 1)
    write_atomically(directory / (name + ".safetensors.index.json"), index.dump(2));
}

fs::path find_shards(const fs::path& directory, const std::string& name) {
  const fs::path single_file = directory / (name + ".safetensors");
  return fs::exists(single_file) ? single_file : directory / (name + ".safetensors.index.json");
}

}  // namespace forevec::training
