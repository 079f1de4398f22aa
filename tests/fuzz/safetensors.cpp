#include "model/safetensors.h"

#include "support/safetensors_writer.h"
#include "support/temporary_directory.h"
#include "target.h"

namespace forevec::test {

std::vector<std::string> make_seeds() {
  return {serialize_safetensors({{"a", {{2, 3}, {1, 2, 3, 4, 5, 6}}}, {"b", {{}, {7}}}}),
          serialize_safetensors(R"({"a": {"dtype": "F16", "shape": [3], "data_offsets": [0, 6]},
                                "b": {"dtype": "BF16", "shape": [1, 2], "data_offsets": [6, 10]},
                                "c": {"dtype": "F32", "shape": [0, 4], "data_offsets": [10, 10]}})",
                                "0123456789")};
}

void fuzz_input(std::string_view input) {
  static const TemporaryDirectory directory;
  const Safetensors file(directory.write("x.safetensors", input));
  for (const auto& [name, tensor] : file.tensors()) {
    require(tensor.offset + tensor.element_count <= input.size(), "its tensors inside the file");
    require(file.get(name, tensor.shape).read().size() == tensor.element_count, "readable values");
  }
}

}  // namespace forevec::test
