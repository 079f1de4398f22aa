#include "serve/connection.h"

#include <poll.h>
#include <sys/socket.h>

#include <algorithm>
#include <cerrno>
#include <utility>

#include "serve/limits.h"

namespace forevec::serve {
namespace {

using namespace std::chrono_literals;

// Bounds what the body limit does not: chunk framing, and the discarded rest of a rejected request.
constexpr std::size_t max_received_bytes = 8 * limits::max_body_bytes;

// A response that is ready this soon after the client's FIN is sent in one piece, with no probe.
constexpr auto probe_delay = 100ms;

constexpr int send_flags = MSG_DONTWAIT | MSG_NOSIGNAL;

}  // namespace

void Connection::begin_message() {
  deadline_ = Clock::now() + timeout_;
  received_bytes_ = 0;
}

std::ptrdiff_t Connection::record_transfer(std::ptrdiff_t byte_count) {
  if (byte_count < 0) return errno == EAGAIN && !has_timed_out() ? would_block : -1;
  constexpr auto time_per_byte = std::chrono::nanoseconds(1s) / limits::min_bytes_per_second;
  deadline_ = std::min<Clock::time_point>(deadline_ + (byte_count * time_per_byte),
                                          Clock::now() + timeout_);
  return byte_count;
}

std::ptrdiff_t Connection::read(std::span<char> bytes) {
  if (received_bytes_ > max_received_bytes) return -1;
  const std::ptrdiff_t byte_count =
      record_transfer(::recv(socket_, bytes.data(), bytes.size(), MSG_DONTWAIT));
  if (byte_count > 0) received_bytes_ += byte_count;
  return byte_count;
}

std::ptrdiff_t Connection::write(std::span<const char> bytes) {
  if (!bytes.empty() && std::exchange(has_sent_first_byte_, false)) return 1;
  return record_transfer(::send(socket_, bytes.data(), bytes.size(), send_flags));
}

// close() and shutdown(SHUT_WR) both send a FIN, but only a closed socket answers data with a RST.
// So the response's first byte is sent early, as a probe.
bool Connection::is_client_disconnected() {
  pollfd poll_entry{socket_, POLLRDHUP, 0};
  if (::poll(&poll_entry, 1, 0) <= 0) return false;
  if ((poll_entry.revents & (POLLERR | POLLHUP)) != 0) return true;
  if (!end_of_stream_time_) end_of_stream_time_ = Clock::now();
  if (!has_sent_first_byte_ && Clock::now() - *end_of_stream_time_ >= probe_delay) {
    has_sent_first_byte_ = ::send(socket_, "H", 1, send_flags) == 1;
  }
  return false;
}

}  // namespace forevec::serve
