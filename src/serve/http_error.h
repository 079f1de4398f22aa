#pragma once

#include <cstdint>
#include <string>

#include "base/fail.h"

namespace forevec::serve {

// HTTP error status codes. An API's error handler may map them to others.
enum class HttpStatus : std::uint16_t {
  bad_request = 400,  // Invalid JSON, or no input.
  unauthorized = 401,
  forbidden = 403,
  not_found = 404,
  method_not_allowed = 405,
  request_timeout = 408,
  content_too_large = 413,
  unprocessable_content = 422,  // Any InputError.
  too_many_requests = 429,
  client_closed_request = 499,  // nginx convention; never reaches a client.
  internal_server_error = 500,
};

class HttpError : public Error {
 public:
  HttpError(HttpStatus status, const std::string& message) : Error(message), status_(status) {}
  [[nodiscard]] HttpStatus status() const { return status_; }

 private:
  HttpStatus status_;
};

template <class... Arguments>
[[noreturn]] void throw_http_error(HttpStatus status,
                                   fmt::format_string<const Arguments&...> message,
                                   const Arguments&... arguments) {
  throw HttpError(status, format_message(message.get(), fmt::make_format_args(arguments...)));
}

}  // namespace forevec::serve
