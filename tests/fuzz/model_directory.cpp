#include <array>

#include "base/file.h"
#include "model/model.h"
#include "support/tiny_model.h"
#include "target.h"

// Fuzzes the consistency checks between the files of a sharded model and its adapter. An input's
// first byte selects a file, and the remaining bytes replace its content.

namespace forevec::test {
namespace {

constexpr std::array file_names{"config.json", "model.safetensors.index.json",
                                "model-00002-of-00002.safetensors", "adapter_config.json",
                                "adapter_model.safetensors"};

void write_seed_files(const TemporaryDirectory& directory) {
  TinyModel{.layer_count = 1,
            .hidden_size = 4,
            .mlp_size = 3,
            .head_count = 2,
            .kv_head_count = 1,
            .shard_count = 2}
      .write(directory.path());
  directory.write("adapter_config.json",
                  R"({"peft_type": "LORA", "r": 1, "lora_alpha": 2, "use_rslora": true})");
  directory.write(
      "adapter_model.safetensors",
      serialize_safetensors({{"layers.0.mlp.up_proj.lora_A.weight", {{1, 4}, {1, 2, 3, 4}}},
                             {"layers.0.mlp.up_proj.lora_B.weight", {{3, 1}, {1, 2, 3}}},
                             {"norm.weight", {{4}, {1, 2, 3, 4}}}}));
}

const TemporaryDirectory directory;

}  // namespace

std::vector<std::string> make_seeds() {
  static const auto seed_files = [] {
    write_seed_files(directory);
    std::vector<std::string> files;
    for (const char* name : file_names) {
      files.push_back(static_cast<char>(files.size()) + read_file(directory / name, 1 << 20));
    }
    return files;
  }();
  return seed_files;
}

void fuzz_input(std::string_view input) {
  if (input.empty()) return;
  static std::size_t replaced_index = 0;
  directory.write(file_names[replaced_index], make_seeds()[replaced_index].substr(1));
  replaced_index = static_cast<unsigned char>(input[0]) % file_names.size();
  directory.write(file_names[replaced_index], input.substr(1));

  const auto [config, weights, read_classification_head] =
      load_model(directory.path(), directory.path());
  const LayerWeights layer = weights->read_layer(config.layer_count() - 1);
  require(layer.attention.value.matrix.row_count == config.get_width(Site::value) &&
              layer.feed_forward.down.matrix.column_count == config.mlp_size &&
              std::ssize(weights->read_final_norm().weight) == config.hidden_size,
          "weights in the configured shapes");
  std::vector<float> row(config.hidden_size);
  weights->embed(config.vocab_size - 1, config.max_position_embeddings - 1, row);
}

}  // namespace forevec::test
