#include <fmt/format.h>

#include "serve/api_handlers.h"
#include "serve/field_names.h"
#include "serve/json_text.h"

namespace forevec::serve::ollama {
namespace {

ServedModel resolve_ollama_model(const RequestContext& context, const Json& body) {
  ServedModel served_model =
      context.registry.resolve_name(read_string_option(body, "model").value_or(""));
  apply_recipe_fields(body, served_model, /*zero_dimensions_is_default=*/true);
  return served_model;
}

std::string format_details(const ServedModel& served_model) {
  return fmt::format(R"({{"format":"safetensors","family":{0},"families":[{0}]}})",
                     format_json_string(served_model.pipeline.config().family));
}

}  // namespace

HttpResponse handle_embed(const RequestContext& context) {
  const Json body = read_body(context);
  check_field_names(body, {"input"});
  const ServedModel served_model = resolve_ollama_model(context, body);
  std::vector<std::string> texts = read_texts(body, "input");
  // Ollama clients send "" to preload a model. An empty text inside a list still gets a vector.
  if (texts.size() == 1 && texts.front().empty() && !body.at("input").is_list()) texts.clear();
  const EmbeddingResult result =
      serve::embed(context, served_model, texts, {.allow_slicing = true});
  const std::chrono::nanoseconds duration =
      std::chrono::steady_clock::now() - context.request.start_time;
  return make_response(served_model, result,
                       fmt::format(R"({{"model":{},"embeddings":{},"total_duration":{},)"
                                   R"("load_duration":0,"prompt_eval_count":{}}})",
                                   format_json_string(body.get("model", served_model.name)),
                                   format_json_list(result.values, format_json_floats),
                                   duration.count(), result.token_count));
}

HttpResponse handle_embeddings(const RequestContext& context) {
  const Json body = read_body(context);
  check_field_names(body, {"prompt"});
  const ServedModel served_model = resolve_ollama_model(context, body);
  const auto prompt = body.get<std::string>("prompt", "");
  const EmbeddingResult result = prompt.empty() ? EmbeddingResult{.values = {std::vector<float>()}}
                                                : serve::embed(context, served_model, {prompt});
  return make_response(
      served_model, result,
      fmt::format(R"({{"embedding":{}}})", format_json_floats(result.values.front())));
}

HttpResponse handle_show(const RequestContext& context) {
  const Json body = read_body(context);
  // Go clients send both keys, and leave one empty.
  const std::string name = read_string_option(body, "model").value_or("");
  const ServedModel served_model = context.registry.resolve_name(
      name.empty() ? read_string_option(body, "name").value_or("") : name);
  const Pipeline& pipeline = served_model.pipeline;
  return make_response(
      served_model,
      fmt::format(R"({{"modified_at":"1970-01-01T00:00:00Z","template":"{{{{ .Prompt }}}}",)"
                  R"("capabilities":["embedding"],"details":{0},"model_info":{{)"
                  R"("general.architecture":"{1}","{1}.block_count":{2},"{1}.context_length":{3},)"
                  R"("{1}.embedding_length":{4}}}}})",
                  format_details(served_model), pipeline.config().family,
                  pipeline.config().layer_count(), pipeline.recipe().max_tokens,
                  pipeline.dimensions()));
}

HttpResponse handle_tags(const RequestContext& context) {
  const std::string model_list =
      format_json_list(context.registry.get_embedders(), [](const ServedModel& served_model) {
        return fmt::format(
            R"({{"name":{0},"model":{0},"modified_at":"1970-01-01T00:00:00Z","size":0,"digest":"{1}",)"
            R"("capabilities":["embedding"],"details":{2}}})",
            format_json_string(served_model.name + ":latest"),
            served_model.pipeline.compute_fingerprint(), format_details(served_model));
      });
  return {fmt::format(R"({{"models":{}}})", model_list)};
}

HttpResponse handle_version(const RequestContext& /*context*/) {
  return {R"({"version":")" FOREVEC_VERSION R"("})"};
}

HttpResponse make_error_response(HttpStatus status, std::string_view message) {
  HttpResponse http_response{.body = fmt::format(R"({{"error":{}}})", format_json_string(message)),
                             .status = static_cast<int>(status)};
  if (status == HttpStatus::unprocessable_content) http_response.status = 400;
  if (status == HttpStatus::too_many_requests) http_response.status = 503;
  return http_response;
}

}  // namespace forevec::serve::ollama
