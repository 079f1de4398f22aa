#pragma once

#include <chrono>
#include <cstddef>
#include <optional>
#include <span>

namespace forevec::serve {

// A client socket that enforces a minimum transfer rate.
//
// Each transferred byte extends the deadline by 1 / `limits::min_bytes_per_second` seconds, to at
// most `timeout` from now. A per-read timeout would not stop a slow client.
class Connection {
 public:
  using Clock = std::chrono::steady_clock;
  static constexpr std::ptrdiff_t would_block = -2;

  // Does not own `socket`. The caller waits for readiness until `deadline()`.
  Connection(int socket, std::chrono::milliseconds timeout) : socket_(socket), timeout_(timeout) {}

  // Resets the deadline and the received byte count, before each request and response.
  void begin_message();

  // Like recv() and send(). Return `would_block`, or -1 after an error or a timeout.
  std::ptrdiff_t read(std::span<char> bytes);
  std::ptrdiff_t write(std::span<const char> bytes);

  [[nodiscard]] int socket() const { return socket_; }
  [[nodiscard]] Clock::time_point deadline() const { return deadline_; }
  [[nodiscard]] bool has_timed_out() const { return Clock::now() >= deadline_; }

  // Whether the client can no longer receive the response. Call it only between reading a request
  // and writing its response, which must start with "H", as "HTTP/1.1" does.
  [[nodiscard]] bool is_client_disconnected();

 private:
  // Takes the result of recv() or send(), and returns that of `read` or `write`.
  std::ptrdiff_t record_transfer(std::ptrdiff_t byte_count);

  int socket_;
  Clock::duration timeout_;
  Clock::time_point deadline_ = Clock::now() + timeout_;
  std::size_t received_bytes_ = 0;
  std::optional<Clock::time_point> end_of_stream_time_;
  bool has_sent_first_byte_ = false;
};

}  // namespace forevec::serve
