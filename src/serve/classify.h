#pragma once

#include <list>
#include <mutex>
#include <optional>
#include <string>
#include <utility>

#include "forevec/classifier.h"
#include "serve/http.h"

namespace forevec::serve {

struct RequestContext;

// An LRU cache, so that a client that sends one text at a time embeds its labels once.
class ClassifierCache {
 public:
  [[nodiscard]] std::optional<Classifier> find(const std::string& key);
  void insert(std::string key, Classifier classifier);

 private:
  std::mutex mutex_;
  std::list<std::pair<std::string, Classifier>> entries_;  // Most recently used first.
};

HttpResponse handle_classify(const RequestContext& context);

}  // namespace forevec::serve
