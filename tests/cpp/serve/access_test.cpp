#include "serve/access.h"

#include <gtest/gtest.h>

#include "serve/http_error.h"

// Tests non-loopback addresses without opening a socket.
namespace forevec::serve {
namespace {

TEST(AccessPolicy, NonLoopbackHostRequiresKeyOrNoAuth) {
  for (const char* host : {"127.0.0.1", "127.8.9.1", "::1", "localhost"}) {
    EXPECT_NO_THROW(AccessPolicy(host, std::nullopt, false)) << host;
  }
  for (const char* host : {"0.0.0.0", "::", "", "192.0.2.1", "127.0.0.1.site.test"}) {
    EXPECT_THROW(AccessPolicy(host, std::nullopt, false), InputError) << host;
    EXPECT_NO_THROW(AccessPolicy(host, "key", false)) << host;
    EXPECT_NO_THROW(AccessPolicy(host, std::nullopt, true)) << host;
  }
}

TEST(AccessPolicy, NoAuthAcceptsAnyHostButRejectsCrossOrigin) {
  const AccessPolicy access_policy("0.0.0.0", std::nullopt, true);
  EXPECT_NO_THROW(access_policy.check_host_and_origin(
      {.host = "own.test:8080", .origin = "http://own.test:8080"}));
  EXPECT_THROW(
      access_policy.check_host_and_origin({.host = "own.test:8080", .origin = "http://site.test"}),
      HttpError);
}

TEST(AccessPolicy, AllowedOriginIsNormalized) {
  const AccessPolicy access_policy("127.0.0.1", std::nullopt, false,
                                   {.origins = {"https://Own.test:443/"}});
  EXPECT_TRUE(access_policy.is_origin_allowed({.origin = "https://own.test"}));
  EXPECT_FALSE(access_policy.is_origin_allowed({.origin = "http://own.test"}));
  EXPECT_FALSE(access_policy.is_origin_allowed({.origin = "https://own.test:8443"}));
}

TEST(AccessPolicy, WildcardsAcceptAnyOriginAndHost) {
  const AccessPolicy access_policy("127.0.0.1", std::nullopt, false, {{"*"}, {"*"}});
  EXPECT_NO_THROW(
      access_policy.check_host_and_origin({.host = "own.test", .origin = "http://site.test"}));
  EXPECT_FALSE(access_policy.is_origin_allowed({}));
}

}  // namespace
}  // namespace forevec::serve
