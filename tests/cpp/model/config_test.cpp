#include "model/config.h"

#include <gmock/gmock.h>

#include <string>

#include "support/input_error.h"

namespace forevec::test {
namespace {

using testing::AllOf;
using testing::HasSubstr;

ModelConfig parse_config(const std::string& model_type, const std::string& settings) {
  const std::string text = R"({"model_type": ")" + model_type + R"(", )" + settings + "}";
  return read_architecture(Json::parse(text, "config.json")).model_config;
}

void expect_rejection(const std::string& model_type, const std::string& settings,
                      const char* expected_message) {
  EXPECT_THAT(get_input_error([&] { return parse_config(model_type, settings); }),
              AllOf(HasSubstr("config.json"), HasSubstr(expected_message)))
      << settings;
}

TEST(Config, ErrorNamesUnsupportedArchitecture) {
  expect_rejection("mixtral", R"("num_local_experts": 8)", "mixture of experts");
  expect_rejection("llama4", R"("text_config": {"num_local_experts": 8})", "mixture of experts");
  expect_rejection("jamba", R"("mamba_d_state": 16, "num_experts": 8)", "state-space");
  expect_rejection("deberta-v2", R"("a": 1)", "an encoder");
  expect_rejection("nvembed", R"("auto_map": {"AutoModel": "a.B"})", "remote code");
  expect_rejection("novel", R"("a": 1)", "unknown architecture; use a model of one of these types");
  expect_rejection("llama", R"("quantization_config": {"quant_method": "awq"})", "pre-quantised");
}

TEST(Config, RejectsRemoteCodeWithBuiltInModelType) {
  expect_rejection("qwen2", R"("auto_map": {"AutoModel": "modeling_qwen.Qwen2Model"})", "remote");
  expect_rejection("llama", R"("architectures": ["LlamaBiModel"])", "remote code");
  expect_rejection("llama", R"("architectures": ["BiLlamaModel"])", "remote code");
  EXPECT_EQ(
      parse_config("phi3", R"("auto_map": {"AutoModelForCausalLM": "modeling_phi3.Phi3ForCausalLM",
                                         "AutoTokenizer": ["a", null]})")
          .family,
      "phi3");
}

TEST(Config, RejectsUnsupportedSettings) {
  expect_rejection("llama", R"("hidden_act": "relu")", "hidden_act");
  expect_rejection("llama", R"("rope_interleaved": true)", "rope_interleaved");
  expect_rejection("llama", R"("rope_scaling": {"type": "novel"})", "novel");
  expect_rejection("llama", R"("rope_parameters": {"mrope_section": [1]})", "mrope_section");
  expect_rejection("llama", R"("partial_rotary_factor": 0.5)", "partial_rotary_factor");
  expect_rejection("llama", R"("per_layer_config": {"0": {}})", "per_layer_config");
  expect_rejection("qwen3", R"("num_hidden_layers": 1, "layer_types": ["chunked"])", "chunked");
  expect_rejection("gemma3_text", R"("attn_logit_softcapping": 5)", "attn_logit_softcapping");
  expect_rejection("gpt2", R"("scale_attn_by_inverse_layer_idx": true)", "inverse_layer");
}

TEST(Config, AppliesOrRejectsBidirectionalAttention) {
  const std::string setting = R"("use_bidirectional_attention": true)";
  EXPECT_TRUE(parse_config("gemma3_text", setting).is_bidirectional);
  EXPECT_TRUE(parse_config("qwen3", R"("is_causal": false)").is_bidirectional);
  for (const char* model_type :
       {"gemma2", "gpt2", "llama", "mistral", "phi3", "qwen2", "smollm3"}) {
    expect_rejection(model_type, setting, "use_bidirectional_attention");
  }
  expect_rejection("gemma3", setting + R"(, "text_config": {})", "use_bidirectional_attention");
}

TEST(Config, RejectsInvalidSizes) {
  expect_rejection("llama", R"("hidden_size": 0)", "hidden_size");
  expect_rejection("llama", R"("hidden_size": "64")", "hidden_size");
  expect_rejection("llama", R"("hidden_size": 8)", "head_dim");
  expect_rejection("llama", R"("num_hidden_layers": 1000000000)", "num_hidden_layers");
  expect_rejection("llama", R"("num_key_value_heads": 5)", "do not divide");
  expect_rejection("llama", R"("head_dim": 7)", "pairs");
  expect_rejection("llama", R"("rms_norm_eps": -1)", "rms_norm_eps");
  expect_rejection("mistral", R"("sliding_window": 0)", "sliding_window");
  expect_rejection("qwen2", R"("layer_types": ["full_attention"])", "1 items for 32 layers");
  expect_rejection("phi3", R"("rope_scaling": {"type": "su", "long_factor": [1]})",
                   "48 frequencies");
}

TEST(Config, DistinguishesNullFromMissing) {
  EXPECT_EQ(parse_config("mistral", R"("a": 1)").layers[0].window, 4096);
  EXPECT_FALSE(parse_config("mistral", R"("sliding_window": null)").layers[0].window);
  EXPECT_EQ(parse_config("mistral", R"("a": 1)").kv_head_count, 8);
  EXPECT_EQ(parse_config("mistral", R"("num_key_value_heads": null)").kv_head_count, 32);
  EXPECT_EQ(parse_config("gemma2", R"("a": 1)").attention_softcap, 50);
  EXPECT_FALSE(parse_config("gemma2", R"("attn_logit_softcapping": null)").attention_softcap);
}

}  // namespace
}  // namespace forevec::test
