#include "serve/connection.h"

#include <gtest/gtest.h>
#include <sys/socket.h>
#include <unistd.h>

#include <optional>
#include <string>
#include <thread>

#include "serve/quota.h"

namespace forevec::serve {
namespace {

using namespace std::chrono_literals;

std::ptrdiff_t retry_transfer(const auto& transfer) {
  while (true) {
    const std::ptrdiff_t byte_count = transfer();
    if (byte_count != Connection::would_block) return byte_count;
    std::this_thread::sleep_for(1ms);
  }
}

class ConnectionTest : public testing::Test {
 protected:
  void SetUp() override {
    std::array<int, 2> sockets{};
    ASSERT_EQ(::socketpair(AF_UNIX, SOCK_STREAM, 0, sockets.data()), 0);
    connection.emplace(sockets[0], 300ms);
    client_socket = sockets[1];
  }
  void TearDown() override {
    ::close(client_socket);
    ::close(connection->socket());
  }

  // Returns the number of bytes read while the client sends `chunk_count` chunks of `chunk_size`
  // bytes, 20 ms apart.
  std::size_t receive_chunks(int chunk_count, std::size_t chunk_size) {
    std::thread sender([&] {
      const std::string chunk(chunk_size, 'x');
      for (int index = 0;
           index < chunk_count && ::send(client_socket, chunk.data(), chunk_size, MSG_NOSIGNAL) > 0;
           ++index) {
        std::this_thread::sleep_for(20ms);
      }
      ::shutdown(client_socket, SHUT_WR);
    });
    std::array<char, 1000> bytes{};
    std::size_t total_bytes = 0;
    const auto read_bytes = [&] { return connection->read(bytes); };
    for (std::ptrdiff_t count = 0; (count = retry_transfer(read_bytes)) > 0;) total_bytes += count;
    ::shutdown(connection->socket(), SHUT_RDWR);
    sender.join();
    return total_bytes;
  }

  std::optional<Connection> connection;
  int client_socket = -1;
};

TEST_F(ConnectionTest, SlowUploadTimesOut) { EXPECT_LT(receive_chunks(200, 1), 100); }

TEST_F(ConnectionTest, SteadyUploadMayExceedTimeout) {
  EXPECT_EQ(receive_chunks(25, 8000), 200'000);
}

TEST_F(ConnectionTest, WriteTimesOutIfClientDoesNotRead) {
  const std::string chunk(65536, 'x');
  while (retry_transfer([&] { return connection->write(chunk); }) > 0) {
  }
  EXPECT_TRUE(connection->has_timed_out());
}

TEST_F(ConnectionTest, DetectsDisconnectedClient) {
  EXPECT_FALSE(connection->is_client_disconnected());
  ::shutdown(client_socket, SHUT_RDWR);
  EXPECT_TRUE(connection->is_client_disconnected());
}

TEST_F(ConnectionTest, HalfClosedClientReceivesProbedResponseIntact) {
  ::shutdown(client_socket, SHUT_WR);
  std::array<char, 16> buffer{};
  while (::recv(client_socket, buffer.data(), 1, MSG_PEEK | MSG_DONTWAIT) != 1) {
    ASSERT_FALSE(connection->is_client_disconnected());
    std::this_thread::sleep_for(10ms);
  }
  for (std::string_view remaining_bytes = "HTTP/1.1"; !remaining_bytes.empty();) {
    remaining_bytes.remove_prefix(connection->write(remaining_bytes));
  }
  EXPECT_EQ(::recv(client_socket, buffer.data(), buffer.size(), 0), 8);
  EXPECT_STREQ(buffer.data(), "HTTP/1.1");
}

TEST(Quota, GrantsUpToLimitPlusExemptAmount) {
  Quota quota(100, 10);
  Quota::Reservation small_reservation(quota);
  {
    Quota::Reservation large_reservation(quota);
    EXPECT_TRUE(large_reservation.try_add(110));
    EXPECT_TRUE(small_reservation.try_add(10));
    EXPECT_FALSE(small_reservation.try_add(1));
  }
  EXPECT_TRUE(small_reservation.try_add(100));
  EXPECT_FALSE(small_reservation.try_add(1));
}

}  // namespace
}  // namespace forevec::serve
