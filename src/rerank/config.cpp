#include "rerank/config.h"

#include <optional>

#include "base/json.h"

namespace forevec {
namespace {

namespace fs = std::filesystem;

Json read_optional_file(const fs::path& path, std::string_view fallback = "{}") {
  return fs::exists(path) ? Json::read(path) : Json::parse(fallback, path.string());
}

std::optional<Json> find_nested(Json value, std::initializer_list<std::string_view> keys) {
  for (const std::string_view key : keys) {
    const auto member = value.find(key);
    if (!member) return std::nullopt;
    value = *member;
  }
  return value;
}

// Three generations of sentence-transformers each store it under another key.
ScoreActivation read_activation(const Json& library_config, const Json& model_config) {
  const auto name =
      library_config.find("activation_fn")
          .or_else(
              [&] { return find_nested(model_config, {"sentence_transformers", "activation_fn"}); })
          .or_else([&] { return model_config.find("sbert_ce_default_activation_function"); });
  if (!name || name->as<std::string>().ends_with(".Sigmoid")) return ScoreActivation::sigmoid;
  if (name->as<std::string>().ends_with(".Identity")) return ScoreActivation::identity;
  name->reject("must be torch.nn.Sigmoid or torch.nn.Identity");
}

std::vector<Token> read_answer_tokens(const fs::path& directory) {
  std::vector<Token> tokens;
  for (const Json& module : read_optional_file(directory / "modules.json", "[]").items()) {
    const auto type = module.get<std::string>("type");
    if (type.ends_with(".LogitScore")) {
      const Json config = Json::read(directory / module.get<std::string>("path") / "config.json");
      tokens = {config.get<int>("true_token_id")};
      if (const auto token = config.find("false_token_id")) tokens.push_back(token->as<int>());
    } else if (!type.ends_with(".Transformer")) {
      module.at("type").reject("must be a Transformer or LogitScore module in a reranker");
    }
  }
  return tokens;
}

}  // namespace

RerankerConfig read_reranker_config(const fs::path& directory) {
  const Json library_config = read_optional_file(directory / "config_sentence_transformers.json");
  const Json module_config = read_optional_file(directory / "sentence_bert_config.json");
  RerankerConfig config{
      .activation = read_activation(library_config, read_optional_file(directory / "config.json")),
      .answer_tokens = read_answer_tokens(directory),
      .uses_chat_template = find_nested(module_config, {"modality_config", "message"}).has_value()};
  if (const auto name = library_config.find("default_prompt_name")) {
    config.default_instruction =
        library_config.at("prompts").get<std::string>(name->as<std::string>(), "");
  }
  if (const auto flag = find_nested(
          module_config, {"processing_kwargs", "chat_template", "add_generation_prompt"})) {
    config.add_generation_prompt = flag->as<bool>();
  }
  return config;
}

}  // namespace forevec
