#include "serve/rerank.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "prompt/spans.h"
#include "rerank/rerank_pipeline.h"
#include "serve/field_names.h"
#include "serve/json_text.h"

namespace forevec::serve {
namespace {

// Every pair tokenizes the query again, so its size is limited to `limits::max_option_bytes`.
std::string read_query(const Json& body, std::string_view key) {
  std::string query = read_string_option(body, key).value_or("");
  if (query.empty()) throw_http_error(HttpStatus::bad_request, "\"{}\" is missing or empty", key);
  return query;
}

std::optional<std::size_t> read_count(const Json& body, std::string_view key) {
  const auto field = body.find(key);
  if (!field) return std::nullopt;
  if (field->as<int>() < 1) field->reject("must be at least 1");
  return field->as<int>();
}

RerankRequest read_rerank_request(const Json& body) {
  for (const std::string_view key : {"method", "layers", "dimensions", "prompt_name"}) {
    if (const auto field = body.find(key)) field->reject("does not apply to a reranker");
  }
  const auto direction = body.get<std::string>("truncation_direction", "right");
  if (direction != "right" && direction != "Right") {
    body.at("truncation_direction").reject("must be right for a reranker");
  }
  RerankRequest request{.instruction = read_string_option(body, "instruction").value_or(""),
                        .activation = body.get("raw_scores", false) ? ScoreActivation::identity
                                                                    : ScoreActivation::sigmoid};
  if (const auto field = body.find("truncate").or_else([&] { return body.find("truncation"); })) {
    request.truncate = field->as<bool>();
  }
  return request;
}

const ServedReranker& find_requested_reranker(const RequestContext& context, const Json& body) {
  return context.registry.get_reranker(read_string_option(body, "model").value_or(""));
}

RerankResults run_reranker(const RequestContext& context, const ServedReranker& served_model,
                           const std::string& query, const std::vector<std::string>& texts,
                           const RerankRequest& request) {
  if (texts.empty())
    throw_http_error(HttpStatus::bad_request, "the texts to rerank are missing or empty");
  check_input_count(texts.size());
  check_text_lengths(texts);
  const ScopedScheduler scheduler = schedule_in_queue(context);
  try {
    RerankResults results = served_model.reranker.rerank(query, texts, request);
    context.metrics.record_texts(served_model.name, texts.size(), results.token_count,
                                 results.truncated_count);
    return results;
  } catch (const TextError& error) {
    fail("input {}: {}", error.index(), error.what());
  }
}

HttpResponse make_rerank_response(const RerankResults& results, std::string body) {
  return {.body = std::move(body),
          .headers = {{"X-Forevec-Truncated-Inputs", std::to_string(results.truncated_count)}}};
}

// A document is a string, or an object whose `rank_fields` are joined.
std::vector<std::string> read_documents(const Json& body) {
  const auto documents = body.find("documents");
  if (!documents) return {};
  check_input_count(documents->size());
  std::vector<std::string> fields = read_texts(body, "rank_fields");
  if (fields.empty()) fields = {"text"};
  std::vector<std::string> distinct_fields = fields;
  std::ranges::sort(distinct_fields);
  if (std::ranges::adjacent_find(distinct_fields) != distinct_fields.end()) {
    body.at("rank_fields").reject("must not repeat a name");
  }

  std::vector<std::string> texts;
  for (const Json& document : documents->items()) {
    if (!document.is_object()) {
      texts.push_back(document.as<std::string>());
      continue;
    }
    std::vector<std::string> values;
    for (const std::string& field : fields) values.push_back(document.get<std::string>(field));
    texts.push_back(fmt::to_string(fmt::join(values, "\n")));
  }
  return texts;
}

HttpResponse handle_cohere_body(const RequestContext& context, const Json& body) {
  check_field_names(body, {"query", "documents", "top_n", "top_k", "return_documents",
                           "rank_fields", "max_tokens_per_doc", "raw_scores", "truncation"});
  const ServedReranker& served_model = find_requested_reranker(context, body);
  const std::string query = read_query(body, "query");
  const bool returns_documents = body.get("return_documents", false);
  const auto max_hit_count =
      read_count(body, "top_n").or_else([&] { return read_count(body, "top_k"); });
  const std::vector<std::string> documents = read_documents(body);

  std::vector<std::string> texts = documents;
  if (const auto max_tokens = read_count(body, "max_tokens_per_doc")) {
    check_text_lengths(texts);
    const Tokenizer& tokenizer = served_model.reranker.get_pipeline().get_model().tokenizer();
    for (std::string& text : texts)
      text.resize(get_token_prefix(tokenizer, text, *max_tokens).size());
  }
  RerankResults results =
      run_reranker(context, served_model, query, texts, read_rerank_request(body));
  results.hits.resize(std::min(texts.size(), max_hit_count.value_or(texts.size())));

  const std::string hits = format_json_list(results.hits, [&](const RerankHit& hit) {
    const std::string document =
        returns_documents
            ? fmt::format(R"(,"document":{{"text":{}}})", format_json_string(documents[hit.index]))
            : "";
    return fmt::format(R"({{"index":{},"relevance_score":{}{}}})", hit.index, hit.score, document);
  });
  return make_rerank_response(
      results, fmt::format(R"({{"model":{0},"results":{1},"usage":{{"total_tokens":{2}}},)"
                           R"("meta":{{"tokens":{{"input_tokens":{2}}}}}}})",
                           format_json_string(served_model.name), hits, results.token_count));
}

}  // namespace

HttpResponse handle_tei_rerank(const RequestContext& context) {
  return handle_tei_rerank_body(context, read_body(context));
}

HttpResponse handle_tei_rerank_body(const RequestContext& context, const Json& body) {
  if (!body.find("texts") && body.find("documents")) return handle_cohere_body(context, body);
  check_field_names(body, {"query", "texts", "raw_scores", "return_text", "truncation"});
  const ServedReranker& served_model = find_requested_reranker(context, body);
  const bool returns_text = body.get("return_text", false);
  const std::vector<std::string> texts = read_texts(body, "texts");
  const RerankResults results = run_reranker(context, served_model, read_query(body, "query"),
                                             texts, read_rerank_request(body));
  return make_rerank_response(
      results, format_json_list(results.hits, [&](const RerankHit& hit) {
        const std::string text =
            returns_text ? R"(,"text":)" + format_json_string(texts[hit.index]) : "";
        return fmt::format(R"({{"index":{},"score":{}{}}})", hit.index, hit.score, text);
      }));
}

HttpResponse handle_cohere_rerank(const RequestContext& context) {
  return handle_cohere_body(context, read_body(context));
}

HttpResponse make_cohere_error_response(HttpStatus status, std::string_view message) {
  return {.body = fmt::format(R"({{"message":{}}})", format_json_string(message)),
          .status = status == HttpStatus::unprocessable_content ? 400 : static_cast<int>(status)};
}

HttpResponse handle_reranker_similarity(const RequestContext& context, const Json& body,
                                        const ServedReranker& served_model) {
  const Json inputs = body.at("inputs");
  const RerankResults results =
      run_reranker(context, served_model, read_query(inputs, "source_sentence"),
                   read_texts(inputs, "sentences"), read_rerank_request(body));
  return make_rerank_response(results, format_json_floats(results.scores));
}

}  // namespace forevec::serve
