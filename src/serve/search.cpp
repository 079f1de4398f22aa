#include "serve/search.h"

#include <fmt/format.h>

#include "serve/http_error.h"
#include "serve/json_text.h"
#include "serve/request_context.h"

namespace forevec::serve {
namespace {

// A hit's passage and columns, as a struct and as JSON.
constexpr std::size_t estimated_bytes_per_hit = 8 << 10;

// Each hit may be a model input, so a request with a larger `k` needs a large permit.
constexpr int max_small_hit_count = 200;

Json read_description(const Index& index) { return Json::parse(index.describe(), "the index"); }

std::string serialize_results(const SearchResults& results) {
  return fmt::format(R"({{"hits":{}}})", serialize_hits(results.hits));
}

const Reranker* select_reranker(const RequestContext& context,
                                const ParsedSearchRequest& parsed_request) {
  const bool reranks_by_default =
      !context.registry.get_rerankers().empty() && !parsed_request.request.like;
  return parsed_request.rerank.value_or(reranks_by_default)
             ? &context.registry.get_reranker("").reranker
             : nullptr;
}

// The parser checks only an explicit `candidates`: the default depends on the index.
void check_total_candidates(std::size_t query_count, int candidates_per_query) {
  const std::size_t limit = SearchLimits().max_total_hits;
  if (query_count * candidates_per_query <= limit) return;
  fail(
      "the request has {} queries of {} candidates each; the limit is {} in total, so send fewer "
      "queries or lower \"candidates\"",
      query_count, candidates_per_query, limit);
}

}  // namespace

SearchService::SearchService(const std::filesystem::path& path, const Options& options)
    : index_(path, options) {
  index_.prepare();
  const Json description = read_description(index_);
  for (const std::string& instruction : description.at("aspects").as_list<std::string>()) {
    index_.get_embedder(instruction).prepare({.instructions = {instruction}});
  }
}

// Otherwise a request could make the server download the default LLM.
void SearchService::check_instruction_support() const {
  if (supports_instructions_) return;
  if (!read_description(index_).find("instruction_model")) {
    fail("the index has no model for instructions; add one with `forevec index -i INSTRUCTION`");
  }
  supports_instructions_ = true;
}

HttpResponse SearchService::handle_request(const RequestContext& context) const {
  ParsedSearchRequest parsed_request = parse_search_request(read_body_text(context));
  SearchRequest& request = parsed_request.request;
  request.reranker = select_reranker(context, parsed_request);
  request.progress = [&](std::string_view, std::int64_t, std::int64_t) {
    if (context.request.is_client_disconnected())
      throw_http_error(HttpStatus::client_closed_request, "the client closed the connection");
  };
  const std::size_t query_count = parsed_request.queries ? parsed_request.queries->size() : 1;
  context.request.reserve_memory(query_count * request.k * estimated_bytes_per_hit);

  context.tokenizer_permit.release();
  ConcurrencyQuota::Permit permit(quota_);
  permit.set_large(query_count > 1 || request.k > max_small_hit_count);
  permit.acquire();
  if (!request.instruction.empty()) check_instruction_support();
  if (query_count > 1) check_total_candidates(query_count, index_.count_candidates(request));
  const ScopedScheduler scheduler = schedule_in_queue(context);
  return {parsed_request.queries
              ? format_json_list(index_.search_batch(*parsed_request.queries, request),
                                 serialize_results)
              : serialize_results(index_.search(request))};
}

HttpResponse handle_search(const RequestContext& context) {
  const SearchService* service = context.registry.get_search_service();
  if (service == nullptr)
    throw_http_error(HttpStatus::not_found, "no index is served; start the server with --db");
  return service->handle_request(context);
}

}  // namespace forevec::serve
