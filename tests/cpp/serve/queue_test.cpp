#include "serve/queue.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <atomic>
#include <future>
#include <list>
#include <numeric>
#include <optional>
#include <random>
#include <thread>

#include "serve/http_error.h"
#include "serve/limits.h"

namespace forevec::serve {
namespace {

using namespace std::chrono_literals;

constexpr int batch_token_limit = 300;
constexpr int layer_count = 4;
constexpr Token failing_token = -1;

// Outputs the sum of each sequence's tokens plus `output_offset`.
class FakeEngine : public Engine {
 public:
  explicit FakeEngine(float output_offset = 0) : output_offset_(output_offset) {}

  void prepare(int /*depth*/) override {}
  TokenPredictions predict_tokens(const Matrix& /*hidden_states*/, int /*token_count*/,
                                  int /*top_k*/) override {
    return {};
  }
  int get_token_budget() const override { return batch_token_limit; }
  std::string describe_hardware() const override { return "fake"; }

  std::vector<Matrix> run(const Batch& batch,
                          const std::vector<BatchOutputRequest>& output_requests,
                          const YieldCallback& yield_callback) override {
    if (std::ranges::count(batch.tokens, failing_token) > 0) throw Error("poisoned");
    for (int layer = 0; layer < layer_count; ++layer) {
      if (layer > 0) yield_callback();
      on_layer(batch, layer);
    }
    std::vector<Matrix> results;
    for (const BatchOutputRequest& output_request : output_requests) {
      Matrix& sums =
          results.emplace_back(Matrix::zeros(static_cast<int>(output_request.pools.size()), 1));
      for (std::size_t pool = 0; pool < output_request.pools.size(); ++pool) {
        sums.values[pool] = output_offset_;
        for (const int row : output_request.pools[pool]) sums.values[pool] += batch.tokens[row];
      }
    }
    return results;
  }

  std::function<void(const Batch&, int)> on_layer = [](const Batch&, int) {};

 private:
  float output_offset_;
};

// Submits `sequence_count` sequences of `length` tokens. Sequence i repeats token `first_token +
// i`.
class Client {
 public:
  Client(Queue& queue, Engine& engine, Token first_token, int sequence_count, int length) {
    static const std::vector layers{layer_count - 1};
    PoolingRequest pooling_request{.layers = layers, .positions = std::vector<int>(length)};
    std::ranges::iota(pooling_request.positions, 0);
    for (int index = 0; index < sequence_count; ++index) {
      sequences_.push_back({std::vector<Token>(length, first_token + index), {pooling_request}});
    }
    InferenceRequest request{engine, BatchBuilder(batch_token_limit, true), {}, [this] {
                               return is_disconnected.load();
                             }};
    for (Sequence& sequence : sequences_) request.sequences.push_back(&sequence);
    result_ = std::async(std::launch::async, [&queue, request] { queue.run(request); });
  }

  // Returns the error status, or checks the vectors and returns nullopt.
  std::optional<HttpStatus> wait_for_result(float output_offset = 0) {
    try {
      result_.get();
    } catch (const HttpError& http_error) {
      return http_error.status();
    } catch (const Error&) {
      return HttpStatus::internal_server_error;
    }
    for (const Sequence& sequence : sequences_) {
      const float expected_sum =
          output_offset + sequence.tokens.front() * static_cast<float>(sequence.tokens.size());
      EXPECT_EQ(sequence.pooling_requests[0].pooled_vector, std::vector{expected_sum});
    }
    return std::nullopt;
  }

  std::atomic<bool> is_disconnected = false;

 private:
  std::vector<Sequence> sequences_;
  std::future<void> result_;
};

class QueueTest : public testing::Test {
 protected:
  void start_inference() {
    inference_thread_ = std::thread([this] { queue.run_inference_loop(); });
  }
  void stop_inference() {
    queue.close();
    if (inference_thread_.joinable()) inference_thread_.join();
  }
  void TearDown() override { stop_inference(); }

  void wait_for_pending_tokens(std::size_t token_count) {
    while (queue.get_statistics().pending_token_count != token_count)
      std::this_thread::sleep_for(100us);
  }

  // Appends the batch's first token to `layer_log` for each layer that runs.
  void record_layers() {
    engine.on_layer = [this](const Batch& batch, int) {
      layer_log.push_back(batch.tokens.front());
    };
  }

  Queue queue{3000};
  FakeEngine engine;
  std::vector<Token> layer_log;

 private:
  std::thread inference_thread_;
};

TEST_F(QueueTest, RequestsShareBatchAndDeduplicateRows) {
  Client first_client(queue, engine, 1, 2, 10);
  Client second_client(queue, engine, 2, 2, 10);
  wait_for_pending_tokens(40);
  start_inference();
  EXPECT_EQ(first_client.wait_for_result(), std::nullopt);
  EXPECT_EQ(second_client.wait_for_result(), std::nullopt);
  EXPECT_EQ(queue.get_statistics().batch_count, 1);
  EXPECT_EQ(queue.get_statistics().row_count, 30);
  EXPECT_EQ(queue.get_statistics().pending_token_count, 0);
}

TEST_F(QueueTest, DifferentEnginesUseSeparateBatches) {
  FakeEngine other_engine(0.5F);
  Client first_client(queue, engine, 1, 1, 10);
  Client second_client(queue, other_engine, 1, 1, 10);
  wait_for_pending_tokens(20);
  start_inference();
  EXPECT_EQ(first_client.wait_for_result(), std::nullopt);
  EXPECT_EQ(second_client.wait_for_result(0.5F), std::nullopt);
}

TEST_F(QueueTest, QueryPreemptsBulkBatchBetweenLayers) {
  std::optional<Client> query;
  engine.on_layer = [&](const Batch& batch, int layer) {
    layer_log.push_back(batch.tokens.front());
    if (query || layer != 1) return;
    query.emplace(queue, engine, 2, 1, 10);
    wait_for_pending_tokens(2010);
    std::this_thread::sleep_for(20ms);  // Simulates the layer's compute time.
  };
  Client long_client(queue, engine, 1, 1, 2000);
  start_inference();
  EXPECT_EQ(long_client.wait_for_result(), std::nullopt);
  EXPECT_EQ(query->wait_for_result(), std::nullopt);
  EXPECT_EQ(layer_log, (std::vector<Token>{1, 1, 2, 2, 2, 2, 1, 1}));
}

TEST_F(QueueTest, BulkRequestsRunRoundRobin) {
  record_layers();
  Client large_client(queue, engine, 10, 3, batch_token_limit);
  wait_for_pending_tokens(3 * batch_token_limit);
  Client small_client(queue, engine, 20, 1, batch_token_limit);
  wait_for_pending_tokens(4 * batch_token_limit);
  start_inference();
  EXPECT_EQ(large_client.wait_for_result(), std::nullopt);
  EXPECT_EQ(small_client.wait_for_result(), std::nullopt);
  layer_log.erase(std::ranges::unique(layer_log).begin(), layer_log.end());
  EXPECT_EQ(layer_log, (std::vector<Token>{10, 20, 11, 12}));
}

TEST_F(QueueTest, QueriesDoNotStarveBulkRequests) {
  // A query batch takes 24 ms, so bulk work gets 8 ms after each, enough for many layers.
  engine.on_layer = [&](const Batch& batch, int) {
    layer_log.push_back(batch.tokens.front());
    if (batch.tokens.front() >= 100) std::this_thread::sleep_for(6ms);
  };
  std::list<Client> queries;
  for (int index = 0; index < 11; ++index) queries.emplace_back(queue, engine, 100 + index, 1, 250);
  Client bulk_client(queue, engine, 1, 2, batch_token_limit);
  wait_for_pending_tokens(11 * 250 + 2 * batch_token_limit);
  start_inference();
  EXPECT_EQ(bulk_client.wait_for_result(), std::nullopt);
  for (Client& query : queries) EXPECT_EQ(query.wait_for_result(), std::nullopt);
  const auto bulk_end = std::ranges::find(layer_log.rbegin(), layer_log.rend(), 2).base();
  const auto query_batches = (bulk_end - layer_log.begin()) / layer_count - 2;
  EXPECT_LT(query_batches, 2 * layer_count - 1);  // Fewer than one for each layer of bulk work.
}

TEST_F(QueueTest, FullBulkQueueRejectsImmediatelyButAcceptsQueries) {
  Client bulk_client(queue, engine, 1, 10, 300);
  wait_for_pending_tokens(3000);
  EXPECT_EQ(Client(queue, engine, 1, 1, limits::max_query_tokens + 1).wait_for_result(),
            HttpStatus::too_many_requests);
  EXPECT_EQ(Client(queue, engine, 1, 1, 3001).wait_for_result(), HttpStatus::content_too_large);
  Client query(queue, engine, 1, 1, limits::max_query_tokens);
  wait_for_pending_tokens(3000 + limits::max_query_tokens);
  start_inference();
  EXPECT_EQ(query.wait_for_result(), std::nullopt);
  EXPECT_EQ(bulk_client.wait_for_result(), std::nullopt);
}

TEST_F(QueueTest, CancelledRequestStopsWithinOneLayer) {
  Client queued_client(queue, engine, 1, 1, 10);
  Client running_client(queue, engine, 2, 5, batch_token_limit);
  engine.on_layer = [&](const Batch& batch, int) {
    layer_log.push_back(batch.tokens.front());
    running_client.is_disconnected = true;
  };
  wait_for_pending_tokens(10 + 5 * batch_token_limit);
  queued_client.is_disconnected = true;
  start_inference();
  EXPECT_EQ(queued_client.wait_for_result(), HttpStatus::client_closed_request);
  EXPECT_EQ(running_client.wait_for_result(), HttpStatus::client_closed_request);
  EXPECT_EQ(layer_log, std::vector<Token>{2});
  EXPECT_EQ(queue.get_statistics().pending_token_count, 0);
}

TEST_F(QueueTest, FailureAffectsOnlyFailingRequest) {
  Client earlier_client(queue, engine, 1, 2, 10);
  wait_for_pending_tokens(20);
  Client failing_client(queue, engine, failing_token, 1, 10);
  wait_for_pending_tokens(30);
  Client later_client(queue, engine, 5, 2, 10);
  wait_for_pending_tokens(50);
  start_inference();
  EXPECT_EQ(earlier_client.wait_for_result(), std::nullopt);
  EXPECT_EQ(failing_client.wait_for_result(), HttpStatus::internal_server_error);
  EXPECT_EQ(later_client.wait_for_result(), std::nullopt);
}

TEST_F(QueueTest, CloseDrainsPendingRequests) {
  Client bulk_client(queue, engine, 1, 5, batch_token_limit);
  wait_for_pending_tokens(5 * batch_token_limit);
  queue.close();
  queue.run_inference_loop();
  EXPECT_EQ(bulk_client.wait_for_result(), std::nullopt);
}

TEST_F(QueueTest, ConcurrentRequestsReceiveCorrectVectors) {
  FakeEngine other_engine(0.5F);
  std::atomic<int> completed_count = 0;
  const auto send_requests = [&](int seed) {
    std::mt19937 random(seed);
    for (int iteration = 0; iteration < 40; ++iteration) {
      const bool uses_other_engine = random() % 3 == 0;
      const bool should_fail = random() % 10 == 0;
      const bool should_disconnect = random() % 5 == 0;
      const int sequence_count = 1 + static_cast<int>(random() % 6);
      const int length = 1 + static_cast<int>(random() % 120);
      const Token first_token = should_fail ? failing_token : static_cast<Token>(random() % 8);
      Client client(queue, uses_other_engine ? other_engine : engine, first_token, sequence_count,
                    length);
      std::this_thread::yield();
      client.is_disconnected = should_disconnect;
      const auto status = client.wait_for_result(uses_other_engine ? 0.5F : 0);
      if (status == HttpStatus::too_many_requests ||
          (should_disconnect && status == HttpStatus::client_closed_request))
        continue;
      EXPECT_EQ(status,
                should_fail ? std::optional(HttpStatus::internal_server_error) : std::nullopt);
      ++completed_count;
    }
  };
  start_inference();
  std::vector<std::thread> threads;
  for (int seed = 0; seed < 8; ++seed) threads.emplace_back(send_requests, seed);
  for (std::thread& thread : threads) thread.join();
  stop_inference();
  EXPECT_GT(completed_count, 160);
  EXPECT_EQ(queue.get_statistics().pending_token_count, 0);
}

}  // namespace
}  // namespace forevec::serve
