#pragma once

#include <boost/beast/http/basic_parser.hpp>
#include <string>

#include "serve/http.h"
#include "serve/http_error.h"
#include "serve/limits.h"

namespace forevec::serve {

// Parses one request. Unlike Beast's request_parser, it stores only the headers that the server
// reads, and allocates for the body only as it arrives.
class RequestParser : public boost::beast::http::basic_parser<true> {
 public:
  explicit RequestParser(HttpRequest& request) : request_(request) {
    header_limit(limits::max_header_bytes);
    body_limit(boost::none);
  }

  // Parses and removes a prefix of `input`, stopping once after the headers. Throws HttpError.
  void parse(std::string& input) {
    eager(is_header_done());
    ErrorCode error;
    input.erase(0, put(boost::asio::const_buffer(input.data(), input.size()), error));
    if (!error || error == boost::beast::http::error::need_more) return;
    throw_http_error(HttpStatus::bad_request, "the request is not valid HTTP: {}", error.message());
  }

  // Throws HttpError if the headers declare a body that the server does not accept.
  void check_body_headers() const {
    check_body_size(content_length().value_or(0));
    if (!has_content_encoding_) return;
    throw_http_error(HttpStatus::bad_request,
                     "the body has a Content-Encoding; send it uncompressed");
  }

  [[nodiscard]] bool expects_continue() const { return expects_continue_; }
  [[nodiscard]] std::string release_body() { return std::move(body_); }

 private:
  using ErrorCode = boost::beast::error_code;
  using Field = boost::beast::http::field;
  using Text = boost::beast::string_view;

  static void check_body_size(std::size_t size) {
    if (size <= limits::max_body_bytes) return;
    throw_http_error(HttpStatus::content_too_large,
                     "the body has more than {} bytes; send smaller requests",
                     limits::max_body_bytes);
  }

  void on_request_impl(boost::beast::http::verb, Text method, Text target, int,
                       ErrorCode&) override {
    request_.method = method;
    request_.path = target.substr(0, target.find('?'));
  }

  void on_field_impl(Field field, Text, Text value, ErrorCode& error) override {
    if (field == Field::host) request_.host = value;
    if (field == Field::origin) request_.origin = value;
    if (field == Field::authorization) request_.authorization = value;
    if (field == Field::user_agent) request_.user_agent = value;
    if (field == Field::access_control_request_headers) request_.preflight_headers = value;
    if (field == Field::expect) expects_continue_ = boost::beast::iequals(value, "100-continue");
    if (field == Field::content_encoding) has_content_encoding_ = true;
    // Beast ignores other transfer codings, so the body would be parsed as the next request.
    if (field == Field::transfer_encoding && !chunked())
      error = boost::beast::http::error::bad_transfer_encoding;
  }

  void on_header_impl(ErrorCode&) override {
    request_.start_time = std::chrono::steady_clock::now();
  }

  std::size_t on_body_impl(Text bytes, ErrorCode&) override {
    // Estimated size after expansion into a JSON tree, texts and tokens.
    constexpr std::size_t memory_per_body_byte = 32;
    check_body_size(body_.size() + bytes.size());
    request_.reserve_memory(bytes.size() * memory_per_body_byte);
    body_.append(bytes.data(), bytes.size());
    return bytes.size();
  }

  std::size_t on_chunk_body_impl(std::uint64_t, Text bytes, ErrorCode& error) override {
    return on_body_impl(bytes, error);
  }

  void on_response_impl(int, Text, int, ErrorCode&) override {}
  void on_trailer_field_impl(Field, Text, Text, ErrorCode&) override {}
  void on_body_init_impl(const boost::optional<std::uint64_t>&, ErrorCode&) override {}
  void on_chunk_header_impl(std::uint64_t, Text, ErrorCode&) override {}
  void on_finish_impl(ErrorCode&) override {}

  HttpRequest& request_;
  std::string body_;
  bool expects_continue_ = false;
  bool has_content_encoding_ = false;
};

}  // namespace forevec::serve
