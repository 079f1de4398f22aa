#include <fmt/format.h>

#include <algorithm>
#include <numeric>

#include "base/fail.h"
#include "rerank/rerank_pipeline.h"
#include "serve/api_handlers.h"
#include "serve/field_names.h"
#include "serve/json_text.h"
#include "serve/limits.h"
#include "serve/rerank.h"
#include "serve/token_ids.h"

namespace forevec::serve::tei {
namespace {

// Estimated memory per token: about 70 bytes of JSON, plus copies.
constexpr std::size_t bytes_per_token = 256;

// Hugging Face's clients put options at the top level or in `parameters`.
std::vector<Json> read_option_objects(const Json& body) {
  std::vector objects{body};
  if (const auto parameters = body.find("parameters")) objects.push_back(*parameters);
  return objects;
}

ServedModel resolve_tei_model(const RequestContext& context, const Json& body) {
  const std::vector<Json> objects = read_option_objects(body);
  std::string name;
  for (const Json& options : objects) {
    check_field_names(options, {"inputs", "parameters", "normalize", "add_special_tokens"});
    name = read_string_option(options, "model").value_or(name);
  }
  const auto has_truncation = [](const Json& options) {
    return options.find("truncate") || options.find("truncation_direction");
  };
  if (std::ranges::count_if(objects, has_truncation) > 1) {
    fail(
        "send truncate and truncation_direction together, either in parameters or at the top "
        "level");
  }
  ServedModel served_model = context.registry.resolve_name(name);
  for (const Json& options : objects) apply_recipe_fields(options, served_model);
  return served_model;
}

HttpResponse embed_body(const RequestContext& context, const Json& body) {
  const ServedModel served_model = resolve_tei_model(context, body);
  bool normalize = true;
  for (const Json& options : read_option_objects(body)) {
    normalize = options.get("normalize", normalize);
  }
  const std::vector<std::string> texts =
      read_native_inputs(body, "inputs", served_model.pipeline.tokenizer());
  require_texts(texts);
  const EmbeddingResult result =
      serve::embed(context, served_model, texts, {.normalize = normalize});
  return make_response(served_model, result, format_json_list(result.values, format_json_floats));
}

HttpResponse compute_similarities(const RequestContext& context, const Json& body) {
  const std::string name = read_string_option(body, "model").value_or("");
  if (context.registry.get_embedders().empty() ||
      std::ranges::contains(context.registry.get_rerankers(), name, &ServedReranker::name)) {
    return handle_reranker_similarity(context, body, context.registry.get_reranker(name));
  }
  const ServedModel served_model = resolve_tei_model(context, body);
  std::vector<std::string> texts = read_texts(body.at("inputs"), "sentences");
  require_texts(texts);
  texts.push_back(body.at("inputs").get<std::string>("source_sentence"));
  if (texts.back().empty())
    throw_http_error(HttpStatus::bad_request, "the source sentence is empty");

  EmbeddingResult result = serve::embed(context, served_model, texts);
  const std::vector<float> source_vector = std::move(result.values.back());
  result.values.pop_back();
  std::vector<float> cosines;
  for (const std::vector<float>& vector : result.values) {
    cosines.push_back(static_cast<float>(
        std::inner_product(vector.begin(), vector.end(), source_vector.begin(), 0.0)));
  }
  return make_response(served_model, result, format_json_floats(cosines));
}

std::string_view get_tei_error_type(HttpStatus status) {
  if (status == HttpStatus::too_many_requests) return "Overloaded";
  return status == HttpStatus::internal_server_error ? "Backend" : "Validation";
}

struct ModelInfo {
  std::string name;
  const Pipeline& pipeline;
  std::string description;
  std::string model_type;  // Serialized JSON.
  int max_tokens = 0;
  bool auto_truncate = false;
};

std::string serialize_info(const ModelInfo& model_info) {
  const Json description_json = Json::parse(model_info.description, "the description");
  const auto commit = description_json.find("commit");
  return fmt::format(
      R"({{"model_id":{},"model_sha":{},"model_dtype":{},"model_type":{},"max_input_length":{},)"
      R"("max_batch_tokens":{},"max_client_batch_size":{},)"
      R"("max_concurrent_requests":{},"auto_truncate":{},"version":"{}","forevec":{}}})",
      format_json_string(model_info.name),
      commit ? format_json_string(commit->as<std::string>()) : "null",
      format_json_string(description_json.get<std::string>("precision")), model_info.model_type,
      model_info.max_tokens, model_info.pipeline.engine().get_token_budget(), limits::max_inputs,
      limits::max_connections, model_info.auto_truncate, FOREVEC_VERSION, model_info.description);
}

std::string serialize_reranker_info(const ServedReranker& served_model) {
  const RerankPipeline& pipeline = served_model.reranker.get_pipeline();
  return serialize_info({served_model.name, pipeline.get_model(), pipeline.describe(),
                         R"({"reranker":{"id2label":{"0":"LABEL_0"},"label2id":{"LABEL_0":0}}})",
                         pipeline.get_max_tokens(), pipeline.truncates_by_default()});
}

std::string_view get_pooling_name(Positions positions) {
  if (positions == Positions::first) return "cls";
  if (positions == Positions::max) return "max";
  return positions == Positions::last ? "last_token" : "mean";
}

}  // namespace

HttpResponse handle_embed(const RequestContext& context) {
  return embed_body(context, read_body(context));
}
HttpResponse handle_similarity(const RequestContext& context) {
  return compute_similarities(context, read_body(context));
}

HttpResponse handle_inferred_task(const RequestContext& context) {
  const Json body = read_body(context);
  const auto inputs = body.find("inputs");
  if (!inputs && body.find("query")) return handle_tei_rerank_body(context, body);
  return inputs && inputs->is_object() ? compute_similarities(context, body)
                                       : embed_body(context, body);
}

HttpResponse handle_tokenize(const RequestContext& context) {
  const Json body = read_body(context);
  const ServedModel served_model = resolve_tei_model(context, body);
  const bool add_special_tokens = body.get("add_special_tokens", true);
  const std::vector<std::string> texts = read_texts(body, "inputs");
  require_texts(texts);
  check_text_lengths(texts);

  const Tokenizer& tokenizer = served_model.pipeline.tokenizer();
  const auto format_token = [&](Token token) {
    return fmt::format(R"({{"id":{},"text":{},"special":{},"start":null,"stop":null}})", token,
                       format_json_string(tokenizer.id_to_token(token)),
                       tokenizer.is_special(token));
  };
  return {format_json_list(texts, [&](const std::string& text) {
    std::vector<Token> tokens = tokenizer.encode(text);
    if (add_special_tokens) {
      tokens.insert(tokens.begin(), tokenizer.get_prefix_special_tokens().begin(),
                    tokenizer.get_prefix_special_tokens().end());
      tokens.insert(tokens.end(), tokenizer.get_suffix_special_tokens().begin(),
                    tokenizer.get_suffix_special_tokens().end());
    }
    context.request.reserve_memory(tokens.size() * bytes_per_token);
    return format_json_list(tokens, format_token);
  })};
}

HttpResponse handle_info(const RequestContext& context) {
  if (context.registry.get_embedders().empty()) {
    return {serialize_reranker_info(context.registry.get_reranker(""))};
  }
  const ServedModel& served_model = context.registry.get_default_model();
  const Recipe& recipe = served_model.pipeline.recipe();
  const std::string model_type = fmt::format(R"({{"embedding":{{"pooling":"{}"}}}})",
                                             get_pooling_name(recipe.readouts.front().positions));
  return make_response(
      served_model,
      serialize_info({served_model.name, served_model.pipeline, served_model.pipeline.describe(),
                      model_type, recipe.max_tokens, recipe.overflow != Overflow::error}));
}

HttpResponse make_error_response(HttpStatus status, std::string_view message) {
  return {.body = fmt::format(R"({{"error":{},"error_type":"{}"}})", format_json_string(message),
                              get_tei_error_type(status)),
          .status = static_cast<int>(status)};
}

}  // namespace forevec::serve::tei
