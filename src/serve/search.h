#pragma once

#include <atomic>
#include <filesystem>

#include "forevec/index.h"
#include "serve/concurrency_quota.h"
#include "serve/http.h"
#include "serve/limits.h"

namespace forevec::serve {

struct RequestContext;

// Handles `POST /search` on one index. Thread-safe.
class SearchService {
 public:
  // Loads the index's models and vectors. Throws if there is no index at `path`.
  SearchService(const std::filesystem::path& path, const Options& options);

  // Returns the embedder of the index's vectors that have no instruction.
  [[nodiscard]] Embedder get_embedder() const { return index_.get_embedder(); }

  [[nodiscard]] HttpResponse handle_request(const RequestContext& context) const;

 private:
  void check_instruction_support() const;

  Index index_;
  mutable std::atomic<bool> supports_instructions_ = false;
  mutable ConcurrencyQuota quota_{limits::max_concurrent_searches};
};

HttpResponse handle_search(const RequestContext& context);

}  // namespace forevec::serve
