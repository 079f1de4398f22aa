#include "serve/routes.h"

#include <algorithm>
#include <array>
#include <vector>

#include "model/weights.h"
#include "serve/api_handlers.h"
#include "serve/rerank.h"
#include "serve/search.h"
#include "web/files.h"

namespace forevec::serve {
namespace {

struct Route {
  std::string_view method;
  std::string_view path;
  HttpResponse (*handler)(const RequestContext&);
  HttpResponse (*make_error_response)(HttpStatus, std::string_view) = tei::make_error_response;
  bool requires_api_key = true;
};

std::string get_content_type(std::string_view name) {
  if (name.ends_with(".html")) return "text/html; charset=utf-8";
  if (name.ends_with(".css")) return "text/css; charset=utf-8";
  return name.ends_with(".js") ? "text/javascript; charset=utf-8" : "application/json";
}

HttpResponse handle_static_file(const RequestContext& context) {
  const std::string name =
      context.request.path == "/" ? "index.html" : context.request.path.substr(1);
  return {.body = std::string(get_web_file(name)),
          .content_type = get_content_type(name),
          .headers = {{"Content-Security-Policy",
                       "default-src 'self'; img-src data:; frame-ancestors 'none'"}}};
}

// Reads the embedding table, as every request does; this throws if the model file was overwritten.
HttpResponse handle_health(const RequestContext& context) {
  for (const Pipeline& pipeline : context.registry.get_pipelines()) {
    std::vector<float> row(pipeline.config().hidden_size);
    pipeline.weights().embed(0, 0, row);
  }
  return {R"({"status":"ok"})"};
}

HttpResponse handle_metrics(const RequestContext& context) {
  return {context.metrics.format_report(context.queue.get_statistics()),
          "text/plain; version=0.0.4; charset=utf-8"};
}

// web/openapi.json describes these.
constexpr auto routes = std::to_array<Route>({
    {"POST", "/v1/embeddings", openai::handle_embeddings, openai::make_error_response},
    {"POST", "/embeddings", openai::handle_embeddings, openai::make_error_response},
    {"GET", "/v1/models", openai::handle_models, openai::make_error_response},
    {"GET", "/models", openai::handle_models, openai::make_error_response},

    {"POST", "/embed", tei::handle_embed},
    {"POST", "/similarity", tei::handle_similarity},
    {"POST", "/", tei::handle_inferred_task},
    {"POST", "/tokenize", tei::handle_tokenize},
    {"GET", "/info", tei::handle_info},
    {"GET", "/metrics", handle_metrics},

    {"POST", "/rerank", handle_tei_rerank},
    {"POST", "/v1/rerank", handle_cohere_rerank, make_cohere_error_response},
    {"POST", "/v2/rerank", handle_cohere_rerank, make_cohere_error_response},

    {"POST", "/search", handle_search},
    {"POST", "/classify", handle_classify},

    {"POST", "/api/embed", ollama::handle_embed, ollama::make_error_response},
    {"POST", "/api/embeddings", ollama::handle_embeddings, ollama::make_error_response},
    {"POST", "/api/show", ollama::handle_show, ollama::make_error_response},
    {"GET", "/api/tags", ollama::handle_tags, ollama::make_error_response},
    {"GET", "/api/version", ollama::handle_version, ollama::make_error_response},

    {.method = "GET", .path = "/health", .handler = handle_health, .requires_api_key = false},
    {.method = "GET", .path = "/", .handler = handle_static_file, .requires_api_key = false},
    {.method = "GET",
     .path = "/base.css",
     .handler = handle_static_file,
     .requires_api_key = false},
    {.method = "GET",
     .path = "/page.css",
     .handler = handle_static_file,
     .requires_api_key = false},
    {.method = "GET", .path = "/page.js", .handler = handle_static_file, .requires_api_key = false},
    {.method = "GET",
     .path = "/openapi.json",
     .handler = handle_static_file,
     .requires_api_key = false},
});

HttpResponse reject_path(const RequestContext& /*context*/) {
  throw_http_error(HttpStatus::not_found, "there is no such route; /openapi.json lists them");
}

HttpResponse reject_method(const RequestContext& context) {
  throw_http_error(HttpStatus::method_not_allowed, "{} does not accept {}", context.request.path,
                   context.request.method);
}

Route find_route(const HttpRequest& request) {
  const std::string method = request.method == "HEAD" ? "GET" : request.method;
  Route fallback_route{.path = "other", .handler = reject_path, .requires_api_key = false};
  for (const Route& route : routes) {
    if (route.path != request.path) continue;
    if (route.method == method) return route;
    fallback_route = route;
    fallback_route.handler = reject_method;
  }
  return fallback_route;
}

// CORS preflight requests carry no API key.
HttpResponse handle_preflight(const HttpRequest& request) {
  return {.status = 204,
          .headers = {{"Access-Control-Allow-Methods", "GET, POST"},
                      {"Access-Control-Allow-Headers", request.preflight_headers},
                      {"Access-Control-Allow-Private-Network", "true"},
                      {"Access-Control-Max-Age", "600"}}};
}

HttpResponse make_route_error(const Route& route, HttpStatus status, std::string_view message) {
  HttpResponse http_response = route.make_error_response(status, message);
  if (status == HttpStatus::too_many_requests)
    http_response.headers.emplace_back("Retry-After", "1");
  if (status == HttpStatus::unauthorized)
    http_response.headers.emplace_back("WWW-Authenticate", "Bearer");
  if (status == HttpStatus::method_not_allowed)
    http_response.headers.emplace_back("Allow", route.method);
  return http_response;
}

}  // namespace

bool needs_body(const HttpRequest& request, const AccessPolicy& access_policy) try {
  if (request.method != "POST" || find_route(request).method != "POST") return false;
  access_policy.check_host_and_origin(request);
  access_policy.check_api_key(request);
  return true;
} catch (const HttpError&) {
  return false;
}

HttpResponse handle_request(const RequestContext& context, const AccessPolicy& access_policy,
                            const LogCallback& log_message) {
  const Route route = find_route(context.request);
  const bool is_origin_allowed = access_policy.is_origin_allowed(context.request);
  HttpResponse http_response;
  try {
    access_policy.check_host_and_origin(context.request);
    if (is_origin_allowed && context.request.method == "OPTIONS") {
      http_response = handle_preflight(context.request);
    } else {
      if (route.requires_api_key) access_policy.check_api_key(context.request);
      http_response = route.handler(context);
    }
  } catch (const HttpError& http_error) {
    http_response = make_route_error(route, http_error.status(), http_error.what());
  } catch (const InputError& error) {
    http_response = make_route_error(route, HttpStatus::unprocessable_content, error.what());
  } catch (const std::exception& error) {
    log_message(std::string(route.path) + " failed: " + error.what());
    http_response = make_route_error(route, HttpStatus::internal_server_error, error.what());
  }
  if (is_origin_allowed) {
    http_response.headers.emplace_back("Access-Control-Allow-Origin", context.request.origin);
    http_response.headers.emplace_back("Access-Control-Expose-Headers", "*");
  }
  http_response.headers.emplace_back("Vary", "Origin");
  http_response.headers.emplace_back("X-Content-Type-Options", "nosniff");
  const std::chrono::duration<double> duration =
      std::chrono::steady_clock::now() - context.request.start_time;
  context.metrics.record_request(std::string(route.path), http_response.status, duration.count());
  return http_response;
}

}  // namespace forevec::serve
