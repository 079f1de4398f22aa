#include "hub/http.h"

#include <fmt/format.h>
#include <forevec-bridge/src/http.rs.h>

#include <algorithm>
#include <charconv>
#include <ctime>
#include <utility>
#include <vector>

#include "ffi/call.h"

namespace forevec::hub {
namespace {

constexpr int max_redirect_count = 10;

std::string get_origin(std::string_view url) {
  return std::string(url.substr(0, url.find_first_of("/?#", url.find("://") + 3)));
}

// A query can hold a signature, which must not appear in messages.
std::string remove_query(std::string_view url) { return std::string(url.substr(0, url.find('?'))); }

std::string resolve_location(const std::string& base_url, const std::string& location) {
  if (location.starts_with("https://") || location.starts_with("http://")) return location;
  if (location.starts_with("//")) return base_url.substr(0, base_url.find("//")) + location;
  if (location.starts_with('/')) return get_origin(base_url) + location;
  return base_url.substr(0, base_url.rfind('/') + 1) + location;
}

std::optional<std::chrono::seconds> parse_seconds(std::string_view text) {
  std::uint32_t count = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), count);
  return error == std::errc() ? std::optional(std::chrono::seconds(count)) : std::nullopt;
}

// Retry-After has seconds or a date. The hub's rate limiter sends `RateLimit: "api";r=0;t=55`.
std::optional<std::chrono::seconds> find_retry_delay(const HttpResponse& response) {
  constexpr std::string_view exhausted_marker = ";r=0;t=";
  const std::string rate_limit_header = response.find_header("ratelimit").value_or("");
  if (const auto offset = rate_limit_header.find(exhausted_marker); offset != std::string::npos) {
    const auto delay = parse_seconds(rate_limit_header.substr(offset + exhausted_marker.size()));
    if (delay) return *delay + std::chrono::seconds(1);  // `t` may be rounded down.
  }
  const std::string retry_after = response.find_header("retry-after").value_or("");
  if (const auto delay = parse_seconds(retry_after)) return delay;
  if (std::tm date{}; strptime(retry_after.c_str(), "%a, %d %b %Y %T GMT", &date) != nullptr) {
    return std::chrono::seconds(std::max<std::time_t>(timegm(&date) - std::time(nullptr), 0));
  }
  return std::nullopt;
}

}  // namespace

std::optional<std::string> HttpResponse::find_header(std::string_view name) const {
  const auto header = headers.find(name);
  return header == headers.end() ? std::nullopt : std::optional(header->second);
}

bool HttpResponse::is_redirect() const { return status / 100 == 3 && headers.contains("location"); }

struct HttpSession::Agent {
  rust::Box<ffi::HttpAgent> rust_agent;
};

HttpSession::HttpSession(std::string_view endpoint, std::optional<std::string> token)
    : agent_(std::make_unique<Agent>(
          call_rust<Error>("cannot create an HTTP client", ffi::create_http_agent))),
      origin_(get_origin(endpoint)),
      token_(std::move(token)) {}

HttpSession::~HttpSession() = default;

bool HttpSession::has_endpoint_origin(std::string_view url) const {
  return get_origin(url) == origin_;
}

void HttpSession::send_request(const HttpRequest& request) {
  std::optional url = request.url;
  for (int redirect_count = 0; url; ++redirect_count) {
    if (redirect_count > max_redirect_count) {
      fail<Error>("{} redirects more than {} times", remove_query(request.url), max_redirect_count);
    }
    url = send_to_url(request, *url);
  }
}

std::optional<std::string> HttpSession::send_to_url(const HttpRequest& request,
                                                    const std::string& url) {
  std::vector<ffi::HttpHeader> headers;
  if (token_ && has_endpoint_origin(url)) {
    headers.push_back({"authorization", rust::String::lossy("Bearer " + *token_)});
  }
  if (request.range_start > 0) {
    headers.push_back({"range", fmt::format("bytes={}-", request.range_start)});
  }
  HttpResponse response{.url = remove_query(url)};
  const auto transfer = call_rust<Error>(
      fmt::format("cannot request {} (check HF_ENDPOINT, HF_TOKEN and the proxy variables)",
                  response.url),
      [&] {
        return agent_->rust_agent->start_transfer(request.method, rust::String::lossy(url),
                                                  {headers.data(), headers.size()},
                                                  request.timeout_seconds);
      });
  const auto wait_for_event = [&] {
    for (;; request.on_wait()) {
      ffi::HttpEvent event = call_rust<TransientError>(
          response.url, [&] { return transfer->poll_event(poll_interval.count()); });
      if (event.status != 0 || !event.chunk.empty() || event.is_end) return event;
    }
  };

  const ffi::HttpEvent header_event = wait_for_event();
  has_received_response_ = true;
  response.status = header_event.status;
  for (const auto& [name, value] : header_event.headers) response.headers.emplace(name, value);
  if (response.status == 408 || response.status == 429 || response.status >= 500) {
    throw TransientError(fmt::format("{}: HTTP status {}", response.url, response.status),
                         find_retry_delay(response));
  }
  if (!request.on_response(response)) return std::nullopt;
  if (response.is_redirect()) {
    return resolve_location(response.url, response.headers.at("location"));
  }
  for (ffi::HttpEvent event = wait_for_event(); !event.is_end; event = wait_for_event()) {
    request.on_body({reinterpret_cast<const char*>(event.chunk.data()), event.chunk.size()});
  }
  return std::nullopt;
}

}  // namespace forevec::hub
