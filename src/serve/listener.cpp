#include "serve/listener.h"

#include <malloc.h>
#include <sys/resource.h>

#include <boost/asio/as_tuple.hpp>
#include <boost/asio/cancel_at.hpp>
#include <boost/asio/co_spawn.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/beast/http/status.hpp>
#include <future>
#include <set>

#include "serve/connection.h"
#include "serve/quota.h"
#include "serve/request_parser.h"

namespace forevec::serve {
namespace {

namespace asio = boost::asio;
using Clock = Connection::Clock;
using Tcp = asio::ip::tcp;
// A concrete executor type compiles faster than Asio's type-erased default.
using Executor = asio::io_context::executor_type;
using Socket = asio::basic_stream_socket<Tcp, Executor>;
using ListeningSocket = asio::basic_socket_acceptor<Tcp, Executor>;
using Timer = asio::basic_waitable_timer<Clock, asio::wait_traits<Clock>, Executor>;
template <class Result = void>
using Task = asio::awaitable<Result, Executor>;

// glibc retains freed memory, so it is returned to the system after a request that reserved more.
constexpr std::size_t min_trimmed_bytes = std::size_t{16} << 20;

// Runs blocking tasks. Unlike Asio's thread_pool, it starts and ends threads on demand.
class ThreadPool {
 public:
  // Call it from one thread. `task` must not throw.
  void submit(std::move_only_function<void()> task) {
    asio::post(tasks_, std::move(task));
    if (--idle_count_ >= 0) return;
    std::erase_if(threads_, [](const auto& thread) {
      return thread.wait_for(Clock::duration(0)) != std::future_status::timeout;
    });
    if (threads_.size() == limits::max_handler_threads) return;
    // At the system's thread limit the future is deferred, and an existing thread runs `task`.
    threads_.push_back(std::async([this] {
      for (++idle_count_; tasks_.run_one() > 0 && idle_count_ < max_idle_count;) ++idle_count_;
    }));
  }

 private:
  static constexpr int max_idle_count = 64;
  asio::io_context tasks_;
  std::atomic<int> idle_count_ = 0;  // Threads minus incomplete tasks.
  std::vector<std::future<void>> threads_;
  asio::executor_work_guard<Executor> work_guard_{tasks_.get_executor()};
};

// Shared by all connections. Worker threads use only the first four members.
struct ServerState {
  const Handler& handler;
  const std::atomic<bool>& stop_requested;
  Quota small_request_quota{limits::max_small_request_memory};
  Quota memory_quota{limits::max_memory_bytes, limits::small_request_bytes};
  ThreadPool thread_pool;
  std::size_t connection_count = 0;
  std::set<std::pair<Clock::time_point, Socket*>> idle_sockets;  // By the time they became idle.

  // Its session closes the socket, unless a request has just arrived.
  void evict_oldest_idle_socket() {
    idle_sockets.extract(idle_sockets.begin()).value().second->cancel();
  }
};

// The memory that one request has charged to the server's quotas.
struct MemoryReservation {
  Quota::Reservation small_part;
  Quota::Reservation total;

  void add(std::size_t bytes) {
    if (total.amount() + bytes > limits::max_memory_bytes) {
      throw_http_error(HttpStatus::content_too_large,
                       "the request needs too much memory; send smaller requests");
    }
    const std::size_t small_bytes =
        std::min(bytes, limits::small_request_bytes - small_part.amount());
    if (!small_part.try_add(small_bytes) || !total.try_add(bytes)) {
      throw_http_error(HttpStatus::too_many_requests,
                       "active requests have reached the memory limit; try again shortly");
    }
  }
};

std::string serialize_response(const HttpResponse& response, bool has_body, bool keep_alive) {
  namespace http = boost::beast::http;
  std::string text = "HTTP/1.1 " + std::to_string(response.status) + " ";
  text += http::obsolete_reason(http::int_to_status(response.status));
  const auto add_header = [&](std::string_view name, std::string_view value) {
    text.append("\r\n").append(name).append(": ").append(value);
  };
  add_header("Connection", keep_alive ? "keep-alive" : "close");
  if (keep_alive)
    add_header("Keep-Alive", "timeout=" + std::to_string(limits::idle_timeout.count()));
  if (response.status != 204) {
    add_header("Content-Type", response.content_type);
    add_header("Content-Length", std::to_string(response.body.size()));
  }
  for (const auto& [name, value] : response.headers) add_header(name, value);
  text += "\r\n\r\n";
  if (has_body) text += response.body;
  return text;
}

// Serves the requests of one connection, in order.
class Session {
 public:
  Session(ServerState& server, Socket socket) : server_(server), socket_(std::move(socket)) {
    ++server_.connection_count;
  }
  ~Session() {
    server_.idle_sockets.erase({idle_start_time_, &socket_});
    --server_.connection_count;
  }

  Task<> run() {
    while (keep_alive_) {
      if (!co_await wait_for_request()) co_return;
      co_await serve_request();
    }
    if (!must_drain_input_) co_return;
    // Most clients send the entire request before reading, and close() would reset the connection.
    socket_.shutdown(Socket::shutdown_send);
    while (co_await receive_input()) input_.clear();
  }

 private:
  Task<> serve_request() {
    MemoryReservation memory{Quota::Reservation(server_.small_request_quota),
                             Quota::Reservation(server_.memory_quota)};
    HttpRequest request;
    RequestParser parser(request);
    std::exception_ptr body_error;
    request.read_body = [&] {
      if (body_error) std::rethrow_exception(body_error);
      return parser.release_body();
    };
    request.reserve_memory = [&](std::size_t bytes) { memory.add(bytes); };
    request.is_client_disconnected = [&] { return connection_.is_client_disconnected(); };

    // Also called on the worker thread, so that the client does not wait for the event loop.
    const auto start_response = [&](const HttpResponse& response) {
      keep_alive_ = parser.is_done() && parser.keep_alive() && !server_.stop_requested;
      must_drain_input_ = (!input_.empty() || !parser.is_done()) &&
                          response.status != std::to_underlying(HttpStatus::request_timeout);
      connection_.begin_message();
      start_output(serialize_response(response, request.method != "HEAD", keep_alive_));
    };
    const auto handle_request = [&] { start_response(server_.handler.handle_request(request)); };

    try {
      co_await receive_until(parser, &RequestParser::is_header_done);
      if (server_.handler.needs_body(request)) {
        try {
          parser.check_body_headers();
          if (parser.expects_continue()) {
            start_output("HTTP/1.1 100 Continue\r\n\r\n");
            co_await flush_output();
          }
          co_await receive_until(parser, &RequestParser::is_done);
        } catch (const HttpError&) {
          body_error = std::current_exception();  // The handler formats it for the route's API.
        }
        co_await run_in_thread_pool(handle_request);
      } else {
        handle_request();
      }
    } catch (const HttpError& error) {
      start_response({.body = std::string(R"({"error":")") + error.what() + "\"}",
                      .status = std::to_underlying(error.status())});
    }
    co_await flush_output();
    if (memory.total.amount() > min_trimmed_bytes)
      server_.thread_pool.submit([] { ::malloc_trim(0); });
  }

  // Returns false at the end of the stream, after `limits::idle_timeout`, or on eviction.
  Task<bool> wait_for_request() {
    idle_start_time_ = Clock::now();
    const std::pair entry(idle_start_time_, &socket_);
    const auto deadline = idle_start_time_ + limits::idle_timeout;
    for (bool may_wait = !server_.stop_requested; input_.empty();) {
      input_.shrink_to_fit();
      if (may_wait) {
        server_.idle_sockets.insert(entry);
        co_await wait_until_ready(Socket::wait_read, deadline);
        may_wait = server_.idle_sockets.erase(entry) > 0 && Clock::now() < deadline;
      }
      connection_.begin_message();
      if (read_input() != Connection::would_block || !may_wait) co_return !input_.empty();
    }
    co_return true;
  }

  Task<> receive_until(RequestParser& parser, bool (RequestParser::*is_complete)() const) {
    while (!(parser.*is_complete)()) {
      parser.parse(input_);
      if ((parser.*is_complete)()) break;
      if (co_await receive_input()) continue;
      if (connection_.has_timed_out())
        throw_http_error(HttpStatus::request_timeout, "the request arrived too slowly");
      throw_http_error(HttpStatus::bad_request, "the request is truncated");
    }
  }

  // Appends to `input_`, or returns false. It waits before each read, so that a fast client cannot
  // monopolize the event loop.
  Task<bool> receive_input() {
    while (true) {
      co_await wait_until_ready(Socket::wait_read, connection_.deadline());
      const std::ptrdiff_t byte_count = read_input();
      if (byte_count != Connection::would_block) co_return byte_count > 0;
    }
  }

  std::ptrdiff_t read_input() {
    std::array<char, 16384> buffer;
    const std::ptrdiff_t byte_count = connection_.read(buffer);
    if (byte_count > 0) input_.append(buffer.data(), byte_count);
    return byte_count;
  }

  void start_output(std::string bytes) {
    output_ = std::move(bytes);
    unsent_output_ = output_;
    write_output();
  }

  Task<> flush_output() {
    while (!unsent_output_.empty()) {
      co_await wait_until_ready(Socket::wait_write, connection_.deadline());
      write_output();
    }
    std::string().swap(output_);
  }

  // After an error or a timeout, discards the output and ends the session.
  void write_output() {
    const std::ptrdiff_t byte_count = connection_.write(unsent_output_);
    if (byte_count == Connection::would_block) return;
    unsent_output_.remove_prefix(byte_count < 0 ? unsent_output_.size() : byte_count);
    if (byte_count < 0) keep_alive_ = must_drain_input_ = false;
  }

  // Also returns at `deadline`, on eviction, and on an error, which the next transfer reports.
  Task<> wait_until_ready(Socket::wait_type event, Clock::time_point deadline) {
    co_await socket_.async_wait(event, asio::cancel_at(timer_, deadline, asio::as_tuple));
  }

  // Rethrows an exception of `function` in the awaiting coroutine.
  Task<> run_in_thread_pool(std::function<void()> function) {
    const auto submit = [&, executor = socket_.get_executor()](auto resume) {
      server_.thread_pool.submit([&function, executor, resume = std::move(resume)] mutable {
        std::exception_ptr error;
        try {
          function();
        } catch (...) {
          error = std::current_exception();
        }
        asio::post(executor, [error, resume = std::move(resume)] mutable { resume(error); });
      });
    };
    co_await asio::async_initiate<void(std::exception_ptr)>(submit, asio::deferred);
  }

  ServerState& server_;
  Socket socket_;
  Timer timer_{socket_.get_executor()};
  Connection connection_{socket_.native_handle(), limits::transfer_timeout};
  Clock::time_point idle_start_time_;
  std::string input_;  // Received but not yet parsed.
  std::string output_;
  std::string_view unsent_output_;
  bool keep_alive_ = true;
  bool must_drain_input_ = false;
};

Task<> serve_connection(ServerState& server, Socket socket) {
  Session session(server, std::move(socket));
  co_await session.run();
}

// The usual soft limit of 1,024 descriptors exists for select(), which nothing here calls.
std::size_t raise_descriptor_limit() {
  rlimit limit{};
  ::getrlimit(RLIMIT_NOFILE, &limit);
  const rlimit raised_limit{limit.rlim_max, limit.rlim_max};
  return ::setrlimit(RLIMIT_NOFILE, &raised_limit) == 0 ? raised_limit.rlim_cur : limit.rlim_cur;
}

// At the limit, a new connection replaces an idle one, or else waits in the kernel's backlog.
Task<> accept_connections(ServerState& server, ListeningSocket& listening_socket) {
  constexpr std::chrono::milliseconds poll_interval{100};
  // An eighth of the descriptors is left for model files.
  const std::size_t max_count = std::min(limits::max_connections, raise_descriptor_limit() / 8 * 7);
  const Executor executor = listening_socket.get_executor();
  Timer timer(executor);
  while (!server.stop_requested) {
    const auto deadline = Clock::now() + poll_interval;
    co_await listening_socket.async_wait(Socket::wait_read,
                                         asio::cancel_at(timer, deadline, asio::as_tuple));
    const bool is_full = server.connection_count >= max_count;
    const bool can_evict =
        !server.idle_sockets.empty() &&
        Clock::now() - server.idle_sockets.begin()->first >= limits::min_idle_time;
    Socket socket(executor);
    boost::system::error_code error;
    if (!is_full || can_evict) std::ignore = listening_socket.accept(socket, error);
    if (socket.is_open()) {
      if (is_full) server.evict_oldest_idle_socket();
      // An exception, such as std::bad_alloc, closes only this connection.
      asio::co_spawn(
          executor, serve_connection(server, std::move(socket)), +[](const std::exception_ptr&) {});
    } else if (error != asio::error::would_block) {
      timer.expires_at(deadline);
      co_await timer.async_wait();
    }
  }
  listening_socket.close();
  while (!server.idle_sockets.empty()) server.evict_oldest_idle_socket();
}

}  // namespace

struct Listener::Acceptor {
  asio::io_context event_loop{1};
  ListeningSocket socket{event_loop};

  // Binds the first usable address of `host`.
  boost::system::error_code listen(const std::string& host, int port) {
    using Resolver = asio::ip::basic_resolver<Tcp, Executor>;
    boost::system::error_code error;
    for (const auto& entry :
         Resolver(event_loop)
             .resolve(host, std::to_string(port), Resolver::numeric_service, error)) {
      try {
        socket = ListeningSocket(event_loop, entry.endpoint());
        socket.set_option(Tcp::no_delay(true));  // Accepted sockets inherit it.
        socket.non_blocking(true);
        return {};
      } catch (const boost::system::system_error& exception) {
        error = exception.code();
      }
    }
    return error;
  }
};

Listener::Listener(const std::string& host, int port) : acceptor_(std::make_unique<Acceptor>()) {
  if (const auto error = acceptor_->listen(host, port)) {
    fail("cannot listen on {} port {}: {}; choose another --host or --port", host, port,
         error.message());
  }
  // Each secondary arena retains up to 64 MiB that malloc_trim cannot free. The default is 8 arenas
  // per core.
  ::mallopt(M_ARENA_MAX, 2);
  const bool is_ipv6 = host.contains(':');
  url_ = "http://" + (is_ipv6 ? "[" + host + "]" : host) + ":" +
         std::to_string(acceptor_->socket.local_endpoint().port());
}

Listener::~Listener() = default;

void Listener::run(const Handler& handler, const std::atomic<bool>& stop_requested) {
  ServerState server{handler, stop_requested};
  asio::co_spawn(
      acceptor_->event_loop.get_executor(), accept_connections(server, acceptor_->socket),
      +[](const std::exception_ptr& error) {
        if (error) std::rethrow_exception(error);
      });
  acceptor_->event_loop.run();
}

}  // namespace forevec::serve
