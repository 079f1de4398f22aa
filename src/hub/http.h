#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "forevec/error.h"

namespace forevec::hub {

// The interval between callbacks during a long wait. A callback may throw to cancel the wait.
inline constexpr std::chrono::milliseconds poll_interval(100);

// A failure after which the same request may succeed.
class TransientError : public Error {
 public:
  explicit TransientError(const std::string& message,
                          std::optional<std::chrono::seconds> delay = std::nullopt)
      : Error(message), retry_after(delay) {}

  std::optional<std::chrono::seconds> retry_after;  // The delay that the server requests.
};

struct HttpResponse {
  int status = 0;
  std::map<std::string, std::string, std::less<>> headers;  // Names are in lower case.
  std::string url;                                          // Without its query.

  [[nodiscard]] std::optional<std::string> find_header(std::string_view name) const;
  [[nodiscard]] bool is_redirect() const;
};

struct HttpRequest {
  std::string method = "GET";
  std::string url;
  int timeout_seconds = 0;
  std::uint64_t range_start = 0;

  // Receives each response, including redirects. Returning false ends the request without reading
  // the body.
  std::function<bool(const HttpResponse&)> on_response;
  std::function<void(std::string_view chunk)> on_body;
  std::function<void()> on_wait;
};

// Follows redirects, and sends the token only to the endpoint's scheme, host and port.
class HttpSession {
 public:
  HttpSession(std::string_view endpoint, std::optional<std::string> token);
  HttpSession(const HttpSession&) = delete;
  HttpSession& operator=(const HttpSession&) = delete;
  ~HttpSession();

  // Throws TransientError for a network failure, and for the statuses 408, 429 and 5xx.
  void send_request(const HttpRequest& request);

  [[nodiscard]] bool has_endpoint_origin(std::string_view url) const;
  [[nodiscard]] bool has_received_response() const { return has_received_response_; }

 private:
  struct Agent;

  // Returns the redirect URL, if any.
  std::optional<std::string> send_to_url(const HttpRequest& request, const std::string& url);

  std::unique_ptr<Agent> agent_;
  std::string origin_;
  std::optional<std::string> token_;
  bool has_received_response_ = false;
};

}  // namespace forevec::hub
