#include <fmt/format.h>

#include <bit>
#include <functional>

#include "ffi/codecs.h"
#include "rerank/rerank_pipeline.h"
#include "serve/api_handlers.h"
#include "serve/field_names.h"
#include "serve/json_text.h"
#include "serve/token_ids.h"

namespace forevec::serve::openai {
namespace {

std::string format_json_base64(std::span<const float> vector) {
  static_assert(std::endian::native == std::endian::little);
  return '"' + encode_base64(std::as_bytes(vector)) + '"';
}

std::string_view get_error_type(HttpStatus status) {
  if (status == HttpStatus::too_many_requests) return "rate_limit_error";
  return status == HttpStatus::internal_server_error ? "server_error" : "invalid_request_error";
}

std::string_view get_error_code(HttpStatus status) {
  switch (status) {
    case HttpStatus::unauthorized:
      return R"("invalid_api_key")";
    case HttpStatus::not_found:
      return R"("model_not_found")";
    case HttpStatus::too_many_requests:
      return R"("rate_limit_exceeded")";
    default:
      return "null";
  }
}

}  // namespace

HttpResponse handle_embeddings(const RequestContext& context) {
  const Json body = read_body(context);
  check_field_names(body, {"input", "encoding_format"});
  const auto name = read_string_option(body, "model");
  ServedModel served_model = context.registry.resolve_name(name.value_or(""));
  apply_recipe_fields(body, served_model);
  const auto format = body.get<std::string>("encoding_format", "float");
  if (format != "float" && format != "base64") {
    body.at("encoding_format").reject("must be float or base64");
  }
  const std::vector<std::string> texts = read_cl100k_inputs(
      body, "input", served_model.pipeline.tokenizer(), context.request.user_agent);
  require_texts(texts);

  const EmbeddingResult result = embed(context, served_model, texts);
  const auto format_vector = format == "float" ? format_json_floats : format_json_base64;
  std::size_t index = 0;
  const std::string data = format_json_list(result.values, [&](const std::vector<float>& vector) {
    return fmt::format(R"({{"object":"embedding","index":{},"embedding":{}}})", index++,
                       format_vector(vector));
  });
  return make_response(
      served_model, result,
      fmt::format(R"({{"object":"list","data":{0},"model":{1},)"
                  R"("usage":{{"prompt_tokens":{2},"total_tokens":{2}}}}})",
                  data, format_json_string(name.value_or(served_model.name)), result.token_count));
}

HttpResponse handle_models(const RequestContext& context) {
  std::vector<std::string> items;
  const auto add_item = [&](const std::string& name, int max_tokens, std::string_view fields) {
    items.push_back(fmt::format(
        R"({{"id":{},"object":"model","created":0,"owned_by":"forevec","max_model_len":{},{}}})",
        format_json_string(name), max_tokens, fields));
  };
  for (const ServedModel& served_model : context.registry.get_embedders()) {
    const Recipe& recipe = served_model.pipeline.recipe();
    add_item(served_model.name, recipe.max_tokens,
             fmt::format(R"("type":"embedding","instruction":{},"recipe_instruction":{})",
                         format_json_string(served_model.instruction),
                         format_json_string(recipe.instruction)));
  }
  for (const auto& [name, reranker] : context.registry.get_rerankers()) {
    add_item(name, reranker.get_pipeline().get_max_tokens(), R"("type":"reranker")");
  }
  return {
      fmt::format(R"({{"object":"list","data":{}}})", format_json_list(items, std::identity()))};
}

HttpResponse make_error_response(HttpStatus status, std::string_view message) {
  return {.body = fmt::format(R"({{"error":{{"message":{},"type":"{}","param":null,"code":{}}}}})",
                              format_json_string(message), get_error_type(status),
                              get_error_code(status)),
          .status = status == HttpStatus::unprocessable_content ? 400 : static_cast<int>(status)};
}

}  // namespace forevec::serve::openai
