#pragma once

#include <cstddef>
#include <memory>
#include <string>

#include "serve/queue.h"

namespace forevec::serve {

// Metrics for /metrics. Labels never contain request data, so the number of series is bounded.
class Metrics {
 public:
  Metrics();
  ~Metrics();

  void record_request(const std::string& route, int status, double seconds);
  void record_texts(const std::string& model, std::size_t text_count, std::size_t token_count,
                    std::size_t truncated_count);

  // Returns the Prometheus text format.
  [[nodiscard]] std::string format_report(const Queue::Statistics& queue_statistics) const;

 private:
  struct Families;
  std::unique_ptr<Families> families_;
};

}  // namespace forevec::serve
