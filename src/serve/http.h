#pragma once

#include <chrono>
#include <cstddef>
#include <functional>
#include <string>
#include <utility>
#include <vector>

namespace forevec::serve {

// A request whose headers have been parsed. `read_body` and `reserve_memory` throw HttpError if a
// limit is exceeded.
struct HttpRequest {
  std::string method;
  std::string path;
  std::string host;
  std::string origin;
  std::string authorization;
  std::string user_agent;
  std::string preflight_headers;                     // Access-Control-Request-Headers.
  std::chrono::steady_clock::time_point start_time;  // When the headers were complete.

  std::function<std::string()> read_body;
  // Charges a byte count against the server's memory limit until the response is sent.
  std::function<void(std::size_t)> reserve_memory;
  std::function<bool()> is_client_disconnected;
};

struct HttpResponse {
  std::string body;
  std::string content_type = "application/json";
  int status = 200;
  std::vector<std::pair<std::string, std::string>> headers;
};

struct Handler {
  // Decides from the headers whether to receive the body, so that a rejected request uses no
  // memory.
  std::function<bool(const HttpRequest&)> needs_body;
  // Runs on a worker thread if `needs_body`. Otherwise it runs on the event loop and must not
  // block.
  std::function<HttpResponse(const HttpRequest&)> handle_request;
};

}  // namespace forevec::serve
