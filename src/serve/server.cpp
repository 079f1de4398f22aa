#include "serve/server.h"

#include <thread>

namespace forevec::serve {

Server::Server(const Settings& settings)
    : access_policy_(settings.host, settings.api_key, settings.no_auth, settings.allow_lists),
      // "localhost" resolves to two addresses, so a second server could silently bind the other.
      listener_(settings.host == "localhost" ? "127.0.0.1" : settings.host, settings.port),
      registry_(settings),
      queue_(settings.max_queue_tokens) {}

void Server::run(const std::atomic<bool>& stop_requested, const LogCallback& log_message) {
  const Handler handler{
      .needs_body = [&](const HttpRequest& request) { return needs_body(request, access_policy_); },
      .handle_request =
          [&](const HttpRequest& request) {
            ConcurrencyQuota::Permit permit(tokenizer_quota_);
            return handle_request({request, registry_, queue_, metrics_, classifiers_, permit},
                                  access_policy_, log_message);
          }};
  const std::jthread event_loop_thread([&] {
    listener_.run(handler, stop_requested);
    queue_.close();
  });
  queue_.run_inference_loop();
}

}  // namespace forevec::serve
