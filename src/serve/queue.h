#pragma once

#include <chrono>
#include <condition_variable>
#include <cstddef>
#include <exception>
#include <functional>
#include <list>
#include <mutex>
#include <vector>

#include "runtime/batch_builder.h"

namespace forevec::serve {

// The sequences of one request and the engine that runs them.
struct InferenceRequest {
  Engine& engine;
  BatchBuilder empty_batch;
  std::vector<Sequence*> sequences;
  std::function<bool()> is_cancelled;  // Polled on the inference thread.
  // A later slice of an admitted request, which may exceed the limit.
  bool is_continuation = false;
};

// Batches the sequences of all requests and models on one inference thread.
//
// There are two priority classes. Queries run in FIFO order and preempt a bulk batch between
// layers. Bulk requests are scheduled round-robin, one batch each, and get at least 25% of the
// time.
class Queue {
 public:
  struct Statistics {
    std::size_t pending_token_count = 0;
    std::size_t batch_count = 0;
    std::size_t row_count = 0;
  };

  // Each priority class holds at most `token_limit` tokens.
  explicit Queue(std::size_t token_limit) : token_limit_(token_limit) {}

  [[nodiscard]] std::size_t get_token_limit() const { return token_limit_; }

  // Throws the HttpError that `run` would currently throw for `token_count` tokens.
  void check_capacity(std::size_t token_count) const;

  // Blocks until every sequence has run. Throws HttpError, or the engine's exception for this
  // request.
  void run(InferenceRequest request);

  // Runs batches on the calling thread until the queue is closed and empty.
  void run_inference_loop();
  void close();

  [[nodiscard]] Statistics get_statistics() const;

 private:
  using Clock = std::chrono::steady_clock;
  struct QueueEntry;
  struct PriorityClass {
    std::list<QueueEntry*> entries;
    std::size_t token_count = 0;
  };

  void check_capacity_locked(std::size_t token_count) const;
  bool wait_for_work();
  void run_queries_if_due();
  void run_batch(PriorityClass& priority_class);
  std::vector<QueueEntry*> get_active_entries(PriorityClass& priority_class);
  void complete_batch(PriorityClass& priority_class, const std::vector<QueueEntry*>& batch,
                      std::exception_ptr error);
  static void complete_entry(PriorityClass& priority_class, QueueEntry& entry,
                             std::exception_ptr error);

  const std::size_t token_limit_;
  // Queries are deferred until then while bulk requests are pending.
  Clock::time_point bulk_deadline_;

  mutable std::mutex mutex_;
  std::condition_variable request_available_;
  PriorityClass queries_;
  PriorityClass bulk_;
  std::size_t batch_count_ = 0;
  std::size_t row_count_ = 0;
  bool is_closed_ = false;
};

}  // namespace forevec::serve
