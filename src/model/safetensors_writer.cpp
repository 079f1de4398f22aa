#include "model/safetensors_writer.h"

#include <cstdint>
#include <nlohmann/json.hpp>

#include "base/file.h"

namespace forevec {

void write_safetensors(const std::filesystem::path& path, const std::vector<NamedTensor>& tensors,
                       const Metadata& metadata) {
  nlohmann::json entries;
  entries["__metadata__"] = metadata;
  entries["__metadata__"]["format"] = "pt";  // Required by Transformers.
  std::uint64_t offset = 0;
  for (const auto& [name, shape, values] : tensors) {
    nlohmann::json& entry = entries[name];
    entry["dtype"] = "F32";
    entry["shape"] = shape;
    entry["data_offsets"] = {offset, offset + values.size_bytes()};
    offset += values.size_bytes();
  }
  std::string header = entries.dump();
  header.resize((header.size() + 7) / 8 * 8, ' ');  // Align the data, since readers memory-map it.
  const std::uint64_t size = header.size();

  AtomicFile file(path);
  file.write(std::as_bytes(std::span(&size, 1)));
  file.write(header);
  for (const NamedTensor& tensor : tensors) file.write(std::as_bytes(tensor.values));
  file.commit();
}

}  // namespace forevec
