#include <gmock/gmock.h>

#include <string>
#include <vector>

#include "model/model.h"
#include "support/input_error.h"
#include "support/tiny_model.h"

namespace forevec::test {
namespace {

using testing::AllOf;
using testing::HasSubstr;

class AdapterTest : public testing::Test {
 protected:
  AdapterTest() { tiny_model.write(base_directory.path()); }

  Model load_adapted_model(const std::string& settings = R"("lora_alpha": 3)") const {
    directory.write("adapter_config.json", R"({"peft_type": "LORA", "r": 1, )" + settings + "}");
    directory.write("adapter_model.safetensors", serialize_safetensors(tensors));
    return load_model(base_directory.path(), directory.path());
  }
  void expect_rejection(const std::string& settings, const char* expected_message) const {
    EXPECT_THAT(get_input_error([&] { return load_adapted_model(settings); }),
                AllOf(HasSubstr(directory.path().string()), HasSubstr(expected_message)));
  }

  const TinyModel tiny_model{
      .layer_count = 1, .hidden_size = 2, .mlp_size = 2, .head_count = 1, .kv_head_count = 1};
  const TemporaryDirectory base_directory;
  const TemporaryDirectory directory;
  const std::string module = "base_model.model.layers.0.self_attn.v_proj";
  FloatTensors tensors{{module + ".lora_A.weight", {{1, 2}, {1, 2}}},
                       {module + ".lora_B.weight", {{2, 1}, {10, 100}}}};
};

TEST_F(AdapterTest, MergeAddsScaledLowRankProduct) {
  const LayerWeights base_layer = load_model(base_directory.path()).weights->read_layer(0);
  const LayerWeights merged_layer = load_adapted_model().weights->read_layer(0);
  const std::vector<float>& base_values = base_layer.attention.value.matrix.values;
  EXPECT_THAT(merged_layer.attention.value.matrix.values,
              testing::ElementsAre(base_values[0] + 30, base_values[1] + 60, base_values[2] + 300,
                                   base_values[3] + 600));
  EXPECT_EQ(merged_layer.attention.key.matrix.values, base_layer.attention.key.matrix.values);
}

TEST_F(AdapterTest, DigestDependsOnAdapter) {
  const std::string digest = load_adapted_model().weights->compute_digest();
  EXPECT_NE(load_model(base_directory.path()).weights->compute_digest(), digest);
  EXPECT_NE(load_adapted_model(R"("lora_alpha": 4)").weights->compute_digest(), digest);
  tensors[module + ".lora_A.weight"].values[0] = 5;
  EXPECT_NE(load_adapted_model().weights->compute_digest(), digest);
}

TEST_F(AdapterTest, ReadsBaseModelName) {
  load_adapted_model(R"("base_model_name_or_path": "owner/model", "revision": null)");
  EXPECT_EQ(read_adapter_base(directory.path()).name, "owner/model");
  EXPECT_EQ(read_adapter_base(directory.path()).revision, "");
}

TEST_F(AdapterTest, RejectsEnabledUnsupportedOptions) {
  expect_rejection(R"("rank_pattern": {"v_proj": 1})", "rank_pattern");
  expect_rejection(R"("alpha_pattern": {"v_proj": 1})", "alpha_pattern");
  expect_rejection(R"("init_lora_weights": "pissa")", "pissa");
  expect_rejection(R"("layer_replication": [[0, 1]])", "layer_replication");
  expect_rejection(R"("use_novelty": true)", "use_novelty");
  expect_rejection(R"("peft_type": "IA3")", "IA3");
  EXPECT_NO_THROW(load_adapted_model(R"("use_novelty": false, "rank_pattern": {})"));
}

TEST_F(AdapterTest, RejectsTensorsThatMismatchBaseModel) {
  expect_rejection(R"("r": 2)", "has the shape [2, 1]");
  expect_rejection(R"("use_dora": true)", "lacks the tensor");
  tensors["base_model.model.layers.1.self_attn.v_proj.lora_A.weight"] = {{1, 2}, {1, 2}};
  expect_rejection(R"("r": 1)", "layers.1.self_attn.v_proj.lora_A.weight is not part");
  tensors.clear();
  expect_rejection(R"("r": 1)", "no tensors");
}

TEST_F(AdapterTest, RejectsPickledWeights) {
  directory.write("adapter_config.json", R"({"peft_type": "LORA"})");
  directory.write("adapter_model.bin", "");
  EXPECT_THAT(get_input_error([&] { return load_model(base_directory.path(), directory.path()); }),
              HasSubstr("pickled"));
}

}  // namespace
}  // namespace forevec::test
