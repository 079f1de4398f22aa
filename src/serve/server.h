#pragma once

#include <atomic>
#include <string>

#include "serve/access.h"
#include "serve/limits.h"
#include "serve/listener.h"
#include "serve/model_registry.h"
#include "serve/routes.h"
#include "serve/settings.h"

namespace forevec::serve {

// Must be constructed and run on the same thread, which performs all inference.
class Server {
 public:
  // Binds the port before loading the models, so that invalid settings fail immediately.
  explicit Server(const Settings& settings);

  [[nodiscard]] std::string url() const { return listener_.url(); }
  [[nodiscard]] const ModelRegistry& registry() const { return registry_; }

  // Serves until `stop_requested`, then completes the active requests.
  void run(const std::atomic<bool>& stop_requested, const LogCallback& log_message);

 private:
  AccessPolicy access_policy_;
  Listener listener_;
  ModelRegistry registry_;
  Queue queue_;
  Metrics metrics_;
  ConcurrencyQuota tokenizer_quota_{limits::max_concurrent_tokenizations};
  ClassifierCache classifiers_;
};

}  // namespace forevec::serve
