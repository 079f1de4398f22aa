#include "serve/access.h"

#include <arpa/inet.h>
#include <netinet/in.h>
#include <strings.h>

#include <algorithm>

#include "serve/http_error.h"

namespace forevec::serve {
namespace {

bool is_loopback(const std::string& host) {
  in_addr ipv4_address{};
  in6_addr ipv6_address{};
  if (::inet_pton(AF_INET, host.c_str(), &ipv4_address) == 1)
    return ntohl(ipv4_address.s_addr) >> 24 == IN_LOOPBACKNET;
  if (::inet_pton(AF_INET6, host.c_str(), &ipv6_address) == 1)
    return IN6_IS_ADDR_LOOPBACK(&ipv6_address);
  return ::strcasecmp(host.c_str(), "localhost") == 0;
}

std::string strip_port(const std::string& authority) {
  if (authority.starts_with('[')) return authority.substr(1, authority.find(']') - 1);
  return authority.substr(0, authority.find(':'));
}

bool is_listed(const std::vector<std::string>& allow_list, const std::string& value) {
  return std::ranges::any_of(allow_list, [&](const std::string& entry) {
    return entry == "*" || ::strcasecmp(entry.c_str(), value.c_str()) == 0;
  });
}

// Browsers send an origin with no trailing slash and no default port.
std::string parse_origin(std::string origin) {
  if (origin == "*" || origin == "null") return origin;
  if (origin.ends_with('/')) origin.pop_back();
  const std::size_t scheme_end = origin.find("://");
  if (scheme_end == std::string::npos ||
      origin.find_first_of("/*, ", scheme_end + 3) != std::string::npos) {
    fail("--allow-origin {:?} must be * or SCHEME://HOST[:PORT], as in app://obsidian.md", origin);
  }
  if ((origin.starts_with("http:") && origin.ends_with(":80")) ||
      (origin.starts_with("https:") && origin.ends_with(":443"))) {
    origin.erase(origin.rfind(':'));
  }
  return origin;
}

std::string parse_host(const std::string& host) {
  if (host != "*" && (host.empty() || host.find_first_of("/*, ") != std::string::npos)) {
    fail("--allow-host {:?} must be * or a host name, as in host.docker.internal", host);
  }
  return strip_port(host);
}

// The running time depends only on the length of `candidate`.
bool equals_constant_time(std::string_view candidate, std::string_view api_key) {
  volatile std::size_t difference = candidate.size() ^ api_key.size();
  for (std::size_t index = 0; index < candidate.size(); ++index) {
    difference =
        difference | static_cast<unsigned char>(candidate[index] ^ api_key[index % api_key.size()]);
  }
  return difference == 0;
}

}  // namespace

AccessPolicy::AccessPolicy(std::string_view host, std::optional<std::string> api_key, bool no_auth,
                           AllowLists allow_lists)
    : is_loopback_(is_loopback(std::string(host))),
      api_key_(std::move(api_key)),
      allow_lists_(std::move(allow_lists)) {
  for (std::string& origin : allow_lists_.origins) origin = parse_origin(origin);
  for (std::string& name : allow_lists_.hosts) name = parse_host(name);
  const auto is_printable = [](char byte) { return byte > ' ' && byte <= '~'; };
  if (api_key_ && (api_key_->empty() || !std::ranges::all_of(*api_key_, is_printable))) {
    fail("the API key must be one or more ASCII characters, with no spaces or line ends");
  }
  if (api_key_ && no_auth) fail("there is both an API key and --no-auth; drop one of them");
  if (!is_loopback_ && !api_key_ && !no_auth) {
    fail(
        "other machines can reach {}; set FOREVEC_API_KEY or --api-key, or pass --no-auth to "
        "disable authentication",
        host);
  }
}

void AccessPolicy::check_host_and_origin(const HttpRequest& request) const {
  // DNS rebinding: a site can resolve its own host name to 127.0.0.1 and then read the responses.
  const std::string host = strip_port(request.host);
  if (is_loopback_ && !is_loopback(host) && !is_listed(allow_lists_.hosts, host)) {
    throw_http_error(
        HttpStatus::forbidden,
        "the Host header is {:?}, not localhost or a loopback address; to accept it, start the "
        "server with --allow-host",
        host);
  }
  // Without CORS another origin cannot read the response, but its request would still be computed.
  const bool is_same_origin =
      request.origin == "http://" + request.host || request.origin == "https://" + request.host;
  if (!api_key_ && !request.origin.empty() && !is_same_origin && !is_origin_allowed(request)) {
    throw_http_error(HttpStatus::forbidden,
                     "the Origin header is {:?}, another site; to accept it, start the server with "
                     "--allow-origin",
                     request.origin);
  }
}

bool AccessPolicy::is_origin_allowed(const HttpRequest& request) const {
  return !request.origin.empty() && is_listed(allow_lists_.origins, request.origin);
}

void AccessPolicy::check_api_key(const HttpRequest& request) const {
  if (!api_key_) return;
  constexpr std::string_view scheme = "Bearer ";
  const std::string& header = request.authorization;
  if (::strncasecmp(header.c_str(), scheme.data(), scheme.size()) != 0 ||
      !equals_constant_time(std::string_view(header).substr(scheme.size()), *api_key_)) {
    throw_http_error(HttpStatus::unauthorized,
                     "the API key is missing or wrong; send it as \"Authorization: Bearer KEY\"");
  }
}

}  // namespace forevec::serve
