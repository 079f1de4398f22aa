#include <gmock/gmock.h>

#include <filesystem>
#include <string>
#include <vector>

#include "model/model.h"
#include "support/input_error.h"
#include "support/tiny_model.h"

namespace forevec::test {
namespace {

using testing::AllOf;
using testing::ElementsAreArray;
using testing::HasSubstr;

class CheckpointTest : public testing::Test {
 protected:
  Model load_checkpoint() const {
    directory.write("config.json", tiny_model.make_config());
    directory.write("model.safetensors", serialize_safetensors(tensors));
    return load_model(directory.path());
  }
  std::string get_load_error() const {
    return get_input_error([&] { return load_checkpoint(); });
  }

  const TemporaryDirectory directory;
  TinyModel tiny_model{
      .layer_count = 2, .hidden_size = 8, .mlp_size = 12, .head_count = 2, .kv_head_count = 1};
  FloatTensors tensors = tiny_model.make_tensors();
};

TEST_F(CheckpointTest, ReadsSameValuesFromSingleFileAndShards) {
  for (const int shard_count : {1, 3}) {
    const TemporaryDirectory model_directory;
    tiny_model.shard_count = shard_count;
    tiny_model.write(model_directory.path());
    const Model model = load_model(model_directory.path());
    const LayerWeights layer = model.weights->read_layer(1);
    EXPECT_EQ(layer.attention.key.matrix.row_count, 4);
    EXPECT_EQ(layer.attention.key.matrix.values,
              tensors["model.layers.1.self_attn.k_proj.weight"].values);
    EXPECT_EQ(layer.feed_forward.down.matrix.values,
              tensors["model.layers.1.mlp.down_proj.weight"].values);
    EXPECT_EQ(model.weights->read_final_norm().weight, tensors["model.norm.weight"].values);

    std::vector<float> row(8);
    model.weights->embed(5, 0, row);
    EXPECT_THAT(row, ElementsAreArray(&tensors["model.embed_tokens.weight"].values[40], 8));
  }
}

TEST_F(CheckpointTest, AcceptsWrapperPrefixesInTensorNames) {
  const FloatTensors original_tensors = tensors;
  for (const std::string prefix : {"", "language_model.model.", "model.language_model."}) {
    tensors.clear();
    for (const auto& [name, tensor] : original_tensors) tensors[prefix + name.substr(6)] = tensor;
    EXPECT_EQ(load_checkpoint().weights->read_final_norm().weight,
              original_tensors.at("model.norm.weight").values);
  }
}

TEST_F(CheckpointTest, RejectsMissingTensor) {
  tensors.erase("model.layers.1.mlp.up_proj.weight");
  EXPECT_THAT(get_load_error(),
              HasSubstr("model.safetensors lacks the tensor layers.1.mlp.up_proj"));
}

TEST_F(CheckpointTest, RejectsWrongShape) {
  tensors["model.layers.1.mlp.up_proj.weight"].shape = {8, 12};
  EXPECT_THAT(get_load_error(),
              AllOf(HasSubstr("model.safetensors"), HasSubstr("[8, 12]"), HasSubstr("[12, 8]")));
}

TEST_F(CheckpointTest, RejectsUnusedTensor) {
  for (const char* name : {"model.layers.0.self_attn.q_proj.bias", "norm.weight",
                           "model.layers.2.input_layernorm.weight", "projection.weight"}) {
    tensors[name] = tensors["model.norm.weight"];
    EXPECT_THAT(get_load_error(), AllOf(HasSubstr(name), HasSubstr("is not part")));
    tensors.erase(name);
  }
}

TEST_F(CheckpointTest, IgnoresTaskHeadsAndConstantBuffers) {
  for (const char* name :
       {"lm_head.weight", "score.weight", "model.layers.0.self_attn.rotary_emb.inv_freq"}) {
    tensors[name] = {{1}, {1}};
  }
  EXPECT_EQ(get_load_error(), "no error");
}

TEST_F(CheckpointTest, RejectsTokenOutsideVocabulary) {
  const Model model = load_checkpoint();
  std::vector<float> row(8);
  for (const int token : {-1, TinyModel::vocab_size}) {
    EXPECT_THAT(get_input_error([&] { model.weights->embed(token, 0, row); }),
                HasSubstr("259 rows"));
  }
}

TEST_F(CheckpointTest, DigestDependsOnWeightsAndConfig) {
  const std::string original_digest = load_checkpoint().weights->compute_digest();
  EXPECT_EQ(load_checkpoint().weights->compute_digest(), original_digest);
  tensors["model.norm.weight"].values[7] += 1;
  const std::string changed_digest = load_checkpoint().weights->compute_digest();
  EXPECT_NE(changed_digest, original_digest);
  tiny_model.max_position_embeddings = 100;
  EXPECT_NE(load_checkpoint().weights->compute_digest(), changed_digest);
}

TEST_F(CheckpointTest, ErrorNamesUnsupportedWeightFormat) {
  const auto get_error = [&] {
    return get_input_error([&] { return load_model(directory.path()); });
  };
  const auto gguf = directory.write("model-q4.gguf", "GGUF");
  EXPECT_THAT(get_error(), HasSubstr("has GGUF weights"));
  std::filesystem::remove(gguf);

  directory.write("config.json", tiny_model.make_config());
  EXPECT_EQ(read_model_config(directory.path()).layer_count(), 2);
  EXPECT_THAT(get_error(), HasSubstr("neither model.safetensors nor"));
  directory.write("pytorch_model.bin", "");
  EXPECT_THAT(get_error(), HasSubstr("pickled"));
}

}  // namespace
}  // namespace forevec::test
