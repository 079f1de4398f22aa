#include "model/config.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <string_view>

#include "model/families/family.h"

namespace forevec {
namespace {

struct Family {
  std::string_view model_type;
  std::string_view class_prefix;  // The prefix of the family's class names in Transformers.
  Architecture (*read)(const Json& config);
};

constexpr std::array families{
    Family{"bert", "Bert", read_bert},
    Family{"camembert", "Camembert", read_roberta},
    Family{"distilbert", "DistilBert", read_distilbert},
    Family{"gemma2", "Gemma2", read_gemma2},
    Family{"gemma3", "Gemma3", read_multimodal_gemma3},
    Family{"gemma3_text", "Gemma3", read_gemma3},
    Family{"gpt2", "GPT2", read_gpt2},
    Family{"llama", "Llama", read_llama},
    Family{"ministral", "Ministral", read_mistral},
    Family{"mistral", "Mistral", read_mistral},
    Family{"modernbert", "ModernBert", read_modernbert},
    Family{"mpnet", "MPNet", read_mpnet},
    Family{"phi3", "Phi3", read_phi3},
    Family{"qwen2", "Qwen2", read_qwen2},
    Family{"qwen3", "Qwen3", read_qwen3},
    Family{"roberta", "Roberta", read_roberta},
    Family{"smollm3", "SmolLM3", read_smollm3},
    Family{"xlm-roberta", "XLMRoberta", read_roberta},
};

bool contains_any(std::string_view text, std::initializer_list<std::string_view> substrings) {
  return std::ranges::any_of(substrings,
                             [&](auto substring) { return text.find(substring) != text.npos; });
}

std::string_view describe_unsupported_model(const Json& config) {
  // Config keys such as "num_local_experts" and "mamba_d_state" identify the architecture better
  // than model_type does.
  auto names = config.get<std::string>("model_type");
  for (const auto& [key, value] : config.find("text_config").value_or(config).members()) {
    names += " " + key;
  }
  if (contains_any(names, {"mamba", "ssm_", "rwkv", "recurrent", "linear_conv_kernel"})) {
    return "a model with state-space or recurrent layers";
  }
  if (contains_any(names, {"moe", "mixtral", "experts"})) return "a mixture of experts";
  if (contains_any(names, {"bert", "mpnet", "electra", "t5", "bart", "type_vocab_size"})) {
    return "an encoder of another family, which sentence-transformers can run";
  }
  return config.find("auto_map") ? "a model that needs remote code" : "an unknown architecture";
}

const Family& find_family(const Json& config) {
  const Json type = config.at("model_type");
  const auto* family = std::ranges::find(families, type.as<std::string>(), &Family::model_type);
  if (family != families.end()) return *family;

  std::array<std::string_view, families.size()> supported_types;
  std::ranges::transform(families, supported_types.begin(), &Family::model_type);
  type.reject(fmt::format("is {}, {}; use a model of one of these types: {}", type.format_excerpt(),
                          describe_unsupported_model(config), fmt::join(supported_types, ", ")));
}

bool is_transformers_class(const std::string& name) {
  for (const Family& family : families) {
    for (const char* class_suffix :
         {"Model", "TextModel", "LMHeadModel", "DoubleHeadsModel", "ForCausalLM",
          "ForConditionalGeneration", "ForQuestionAnswering", "ForSequenceClassification",
          "ForTokenClassification", "ForMaskedLM", "ForPreTraining", "ForMultipleChoice"}) {
      if (name == std::string(family.class_prefix) + class_suffix) return true;
    }
  }
  return false;
}

[[noreturn]] void reject_remote_code(const Json& name) {
  name.reject(
      fmt::format("is {}, so the model needs remote code, which forevec never runs; use a model "
                  "that Transformers loads without trust_remote_code",
                  name.format_excerpt()));
}

void reject_quantized_model(const Json& config) {
  for (const char* key : {"quantization_config", "quantization", "compression_config"}) {
    if (const auto settings = config.find(key)) {
      settings->reject(
          fmt::format("is {}, so the weights are pre-quantised; use the original model, which "
                      "forevec quantises itself",
                      settings->format_excerpt()));
    }
  }
}

int read_label_count(const Json& config) {
  const auto classes = config.find("architectures");
  const auto is_classifier = [](const std::string& name) {
    return name.ends_with("ForSequenceClassification");
  };
  if (!classes || std::ranges::none_of(classes->as_list<std::string>(), is_classifier)) return 0;
  const auto labels = config.find("id2label");
  return labels ? static_cast<int>(labels->members().size()) : read_size(config, "num_labels", 2);
}

// Settings that may appear in any family's config.
void apply_common_settings(const Json& config, ModelConfig& model_config) {
  // Transformers 5 lets `is_causal` override either kind of mask.
  if (model_config.is_bidirectional)
    require_default_value(config, "is_causal", model_config.is_encoder ? "false" : "true");
  if (!model_config.is_encoder && !config.get("is_causal", true)) {
    model_config.is_bidirectional = true;
    for (LayerConfig& layer : model_config.layers) {
      if (layer.window) ++*layer.window;  // Transformers' bidirectional window includes both ends.
    }
  }
  if (!model_config.is_bidirectional) {
    require_default_value(config, "use_bidirectional_attention", "false");
    require_default_value(config, "bidirectional", "false");
    require_default_value(config, "causal_attention", "true");
  }
  require_default_value(config, "per_layer_config", "{}");
  require_default_value(config, "rope_interleaved", "false");
  require_default_value(config, "add_cross_attention", "false");
}

}  // namespace

void require_transformers_class(const Json& name) {
  if (!is_transformers_class(name.as<std::string>())) reject_remote_code(name);
}

// Models with remote code often keep a built-in model_type but differ in pooling or attention
// masks.
void require_no_remote_code(const Json& config) {
  if (const auto classes = config.find("auto_map")) {
    for (const auto& [auto_class, name] : classes->members()) {
      // Phi-3 checkpoints still refer to remote code that is now part of Transformers.
      if (auto_class.starts_with("AutoModel") &&
          !contains_any(name.as<std::string>(), {"modeling_phi3.Phi3"})) {
        reject_remote_code(name);
      }
    }
  }
  if (const auto names = config.find("architectures")) {
    for (const Json& name : names->items()) require_transformers_class(name);
  }
}

Architecture read_unquantized_architecture(const Json& config) {
  const Family& family = find_family(config);
  require_no_remote_code(config);

  Architecture architecture = family.read(config);
  architecture.model_config.family = family.model_type;
  architecture.model_config.label_count = read_label_count(config);

  apply_common_settings(config, architecture.model_config);
  if (const auto text_config = config.find("text_config"))
    apply_common_settings(*text_config, architecture.model_config);
  return architecture;
}

Architecture read_architecture(const Json& config) {
  Architecture architecture = read_unquantized_architecture(config);
  reject_quantized_model(config);
  return architecture;
}

}  // namespace forevec
