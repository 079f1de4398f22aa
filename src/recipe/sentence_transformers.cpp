#include "recipe/sentence_transformers.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "base/fail.h"
#include "base/json.h"
#include "recipe/dense.h"

namespace forevec {
namespace {

namespace fs = std::filesystem;

Recipe make_last_token_recipe(const ModelConfig& model_config) {
  return {.method = "published",
          .readouts = {{Site::hidden, {model_config.layer_count() - 1}, Positions::last}},
          .max_tokens = model_config.max_position_embeddings,
          .overflow = Overflow::truncate_tokens,
          .dimension_reduction = DimensionReduction::truncate};
}

Json read_json_or_empty(const fs::path& file) {
  return fs::exists(file) ? Json::read(file) : Json::parse("{}", file.string());
}

void require_value(const Json& config, std::string_view key, std::string_view expected_json) {
  if (const auto value = config.find(key); value && value->format_excerpt() != expected_json) {
    value->reject(
        fmt::format("is {}, and forevec supports only {}", value->format_excerpt(), expected_json));
  }
}

// Package paths vary between versions, but class names do not.
std::string get_class_name(const Json& path) {
  const auto name = path.as<std::string>();
  return name.substr(name.rfind('.') + 1);
}

// Transformers writes 1e30 for no limit.
int read_max_tokens(const fs::path& directory, const ModelConfig& model_config) {
  const Json config = read_json_or_empty(directory / "sentence_bert_config.json");
  const Json tokenizer = read_json_or_empty(directory / "tokenizer_config.json");
  const auto max_tokens = config.get<double>(
      "max_seq_length",
      tokenizer.get<double>("model_max_length", model_config.max_position_embeddings));
  return static_cast<int>(std::clamp<double>(max_tokens, 0, model_config.max_position_embeddings));
}

Recipe make_mean_recipe(const fs::path& directory, const ModelConfig& model_config,
                        std::string_view method) {
  Recipe recipe = make_last_token_recipe(model_config);
  recipe.method = method;
  recipe.documents = recipe.queries = {{{std::string(text_placeholder)}}};
  recipe.readouts.front().positions = Positions::all;
  recipe.max_tokens = read_max_tokens(directory, model_config);
  recipe.dimension_reduction = DimensionReduction::project;
  return recipe;
}

int read_transformer_module(const fs::path& directory, const ModelConfig& model_config) {
  const Json config = read_json_or_empty(directory / "sentence_bert_config.json");
  config.require_known_keys({"max_seq_length", "do_lower_case", "transformer_task",
                             "modality_config", "module_output_name", "unpad_inputs"});
  require_value(config, "transformer_task", R"("feature-extraction")");
  require_value(config, "module_output_name", R"("token_embeddings")");
  if (const auto modalities = config.find("modality_config")) {
    if (const auto message = modalities->find("message")) {
      message->reject("sends texts through the chat template, which forevec does not support here");
    }
    require_value(modalities->at("text"), "method", R"("forward")");
    require_value(modalities->at("text"), "method_output_name", R"("last_hidden_state")");
  }
  return read_max_tokens(directory, model_config);
}

Positions read_pooling(const Json& config) {
  std::vector<std::string> modes;
  if (const auto mode = config.find("pooling_mode")) {
    modes = mode->is_list() ? mode->as_list<std::string>() : std::vector{mode->as<std::string>()};
  } else {
    constexpr std::string_view legacy_key_prefix = "pooling_mode_";
    for (const auto& [key, value] : config.members()) {
      if (key.starts_with(legacy_key_prefix) && value.as<bool>())
        modes.push_back(key.substr(legacy_key_prefix.size()));
    }
  }
  const std::string mode = modes.size() == 1 ? modes.front() : "";
  const bool includes_prompt = config.get("include_prompt", true);
  if (mode == "lasttoken") return Positions::last;
  if (mode == "mean" || mode == "mean_tokens") {
    return includes_prompt ? Positions::all : Positions::after_prompt;
  }
  const bool is_first = mode == "cls" || mode == "cls_token";
  if (is_first || mode == "max" || mode == "max_tokens") {
    require_value(config, "include_prompt", "true");
    return is_first ? Positions::first : Positions::max;
  }
  config.reject(fmt::format(
      "has the pooling modes {}, and forevec supports one of cls, mean, max and lasttoken", modes));
}

Dense read_dense(const fs::path& directory) {
  const Json config = Json::read(directory / "config.json");
  config.require_known_keys({"in_features", "out_features", "bias", "activation_function",
                             "module_input_name", "module_output_name", "use_residual"});
  require_value(config, "module_input_name", R"("sentence_embedding")");
  require_value(config, "module_output_name", R"("sentence_embedding")");
  require_value(config, "use_residual", "false");

  Dense dense{config.get<int>("in_features"), config.get<int>("out_features"),
              config.get<bool>("bias", true), DenseActivation::tanh};
  if (const auto activation = config.find("activation_function")) {
    if (get_class_name(*activation) == "Identity") {
      dense.activation = DenseActivation::identity;
    } else if (get_class_name(*activation) != "Tanh") {
      activation->reject(fmt::format("is {}, and forevec supports Identity and Tanh",
                                     activation->format_excerpt()));
    }
  }
  load_dense_weights(dense, directory / "model.safetensors", "linear");
  return dense;
}

Recipe read_modules(const fs::path& directory, const ModelConfig& model_config) {
  const Json list = Json::read(directory / "modules.json");
  const std::vector<Json> modules = list.items();
  if (modules.size() < 2) list.reject("must list a Transformer and a Pooling module");

  Recipe recipe = make_last_token_recipe(model_config);
  for (std::size_t index = 0; index < modules.size(); ++index) {
    const Json& module = modules[index];
    const std::string type = get_class_name(module.at("type"));
    const fs::path path = module.get<std::string>("path");
    if (path.has_parent_path() || path == "..")
      module.at("path").reject("must be a directory's name");

    if (index == 0 && type == "Transformer") {
      require_value(module, "path", R"("")");
      recipe.max_tokens = read_transformer_module(directory, model_config);
    } else if (index == 1 && type == "Pooling") {
      recipe.readouts.front().positions =
          read_pooling(Json::read(directory / path / "config.json"));
    } else if (index > 1 && type == "Dense") {
      recipe.dense_layers.push_back(read_dense(directory / path));
    } else if (index < 2 || index + 1 < modules.size() || type != "Normalize") {
      module.reject(fmt::format(
          "is a {} module, and forevec supports Transformer, Pooling, any Dense and Normalize, in "
          "that order",
          type));
    }
  }
  return recipe;
}

// Replaces the task description in `prompt` with `{instruction}`. Returns no templates if the
// prompt's format is unknown.
std::vector<Template> make_instructed_templates(const std::string& prompt) {
  using PromptAffixes = std::pair<std::string_view, std::string_view>;
  for (const auto& [prefix, suffix] :
       {PromptAffixes{"Instruct: ", "\nQuery:"}, PromptAffixes{"task: ", " | query:"}}) {
    if (const auto end = prompt.rfind(suffix);
        prompt.starts_with(prefix) && end != std::string::npos) {
      return {{fmt::format("{}{}{}{}", prefix, instruction_placeholder, prompt.substr(end),
                           text_placeholder)}};
    }
  }
  return {};
}

PretrainedRecipe read_sentence_transformers(const fs::path& directory,
                                            const ModelConfig& model_config) {
  PretrainedRecipe pretrained{read_modules(directory, model_config)};
  const Json config = read_json_or_empty(directory / "config_sentence_transformers.json");
  require_value(config, "model_type", R"("SentenceTransformer")");
  if (const auto dimensions = config.find("truncate_dim"))
    pretrained.recipe.dimensions = dimensions->as<int>();

  NamedTemplates& prompts = pretrained.prompts;
  if (const auto prompts_json = config.find("prompts")) {
    for (const auto& [name, value] : prompts_json->members()) {
      const auto prompt = value.is_null() ? "" : value.as<std::string>();
      if (prompt.contains(text_placeholder)) value.reject("must not contain {text}");
      prompts[name] = {{{prompt + std::string(text_placeholder)}},
                       make_instructed_templates(prompt)};
    }
  }

  // Newer versions also save empty "query" and "document" prompts, which must not hide the model's
  // other prompts.
  const Templates text_only_templates{{{std::string(text_placeholder)}}};
  const auto find_first_prompt = [&](const std::vector<std::string>& names) {
    for (const std::string& name : names) {
      if (prompts.contains(name) && prompts.at(name) != text_only_templates)
        return prompts.at(name);
    }
    return Templates(text_only_templates);
  };
  const auto default_prompt_name = config.get<std::string>("default_prompt_name", "");
  Recipe& recipe = pretrained.recipe;
  recipe.queries = find_first_prompt({"query", default_prompt_name, "web_search_query"});
  recipe.documents = find_first_prompt(
      {"document", "passage", "corpus", default_prompt_name == "query" ? "" : default_prompt_name});
  recipe.default_prompt = find_first_prompt({default_prompt_name}).plain;
  // These models embed any text with an instruction as a query.
  recipe.documents.instructed = recipe.queries.instructed;
  return pretrained;
}

struct KnownAdapter {
  std::string_view prefix;     // A lowercase prefix of the adapter's id.
  std::string_view separator;  // After the colon.
  std::string_view instructed_fields = "{text} {instruction}";
};

constexpr auto known_adapters = std::to_array<KnownAdapter>({
    {"castorini/repllama-v1-7b-lora-passage", " "},
    {"samaya-ai/repllama-reproduced", "  "},
    {"samaya-ai/promptriever-", "  ", "{text}{question_mark} {instruction}"},
});

Recipe make_adapter_recipe(const KnownAdapter& adapter, const ModelConfig& model_config,
                           const Tokenizer& tokenizer) {
  if (!tokenizer.eos()) fail("this adapter needs an eos_token in its tokenizer_config.json");
  const std::string eos_text = tokenizer.id_to_token(*tokenizer.eos());
  const auto make_templates = [&](std::string_view role, std::string_view fields) {
    return std::vector<Template>{
        {fmt::format("{}:{}{}{}", role, adapter.separator, fields, eos_text)}};
  };
  Recipe recipe = make_last_token_recipe(model_config);
  recipe.max_tokens = std::min(512, model_config.max_position_embeddings);
  recipe.queries = {make_templates("query", text_placeholder),
                    make_templates("query", adapter.instructed_fields)};
  recipe.documents = {make_templates("passage", text_placeholder), recipe.queries.instructed};
  recipe.dimension_reduction = DimensionReduction::project;
  return recipe;
}

}  // namespace

std::optional<PretrainedRecipe> find_pretrained_recipe(const ModelDirectory& directory,
                                                       const ModelConfig& model_config,
                                                       const Tokenizer& tokenizer) {
  const Json config = read_json_or_empty(directory.path / "config_sentence_transformers.json");
  const bool has_pooling = fs::exists(directory.path / "1_Pooling");
  if (!has_pooling && (config.get<std::string>("model_type", "") == "CrossEncoder" ||
                       (model_config.is_encoder && model_config.is_reranker()))) {
    return PretrainedRecipe{make_mean_recipe(directory.path, model_config, reranker_method)};
  }
  // Any of these files marks a sentence-transformers model, so that an incomplete copy is an error
  // rather than a fallback to the default pooling.
  for (const char* marker_file : {"modules.json", "1_Pooling", "sentence_bert_config.json",
                                  "config_sentence_transformers.json"}) {
    if (fs::exists(directory.path / marker_file))
      return read_sentence_transformers(directory.path, model_config);
  }
  std::string name = directory.name;
  for (char& character : name)
    character = static_cast<char>(std::tolower(static_cast<unsigned char>(character)));
  for (const KnownAdapter& adapter : known_adapters) {
    if (name.starts_with(adapter.prefix))
      return PretrainedRecipe{make_adapter_recipe(adapter, model_config, tokenizer)};
  }
  return std::nullopt;
}

Recipe make_encoder_recipe(const fs::path& directory, const ModelConfig& model_config) {
  return make_mean_recipe(directory, model_config, "mean");
}

}  // namespace forevec
