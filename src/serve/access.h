#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "serve/http.h"

namespace forevec::serve {

// Additional Origin and Host header values to accept. "*" matches any value.
struct AllowLists {
  std::vector<std::string> origins;
  std::vector<std::string> hosts;
};

// Checks the Host, Origin and Authorization headers of each request.
class AccessPolicy {
 public:
  // Throws if `host` is not a loopback address and neither `api_key` nor `no_auth` is set.
  AccessPolicy(std::string_view host, std::optional<std::string> api_key, bool no_auth,
               AllowLists allow_lists = {});

  // Rejects DNS rebinding and cross-origin requests.
  void check_host_and_origin(const HttpRequest& request) const;
  void check_api_key(const HttpRequest& request) const;

  // Whether pages of the request's origin may read the response under CORS.
  [[nodiscard]] bool is_origin_allowed(const HttpRequest& request) const;

 private:
  bool is_loopback_;
  std::optional<std::string> api_key_;
  AllowLists allow_lists_;
};

}  // namespace forevec::serve
