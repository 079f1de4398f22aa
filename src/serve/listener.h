#pragma once

#include <atomic>
#include <memory>
#include <string>

#include "serve/http.h"

namespace forevec::serve {

// An HTTP/1.1 server. One event loop serves all sockets, and a thread pool runs blocking handlers.
class Listener {
 public:
  // Throws if the address cannot be bound. `port` 0 selects a free port.
  Listener(const std::string& host, int port);
  ~Listener();

  [[nodiscard]] std::string url() const { return url_; }

  // Serves requests until `stop_requested`, then completes the active ones.
  void run(const Handler& handler, const std::atomic<bool>& stop_requested);

 private:
  struct Acceptor;
  std::unique_ptr<Acceptor> acceptor_;
  std::string url_;
};

}  // namespace forevec::serve
