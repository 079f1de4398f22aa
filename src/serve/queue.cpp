#include "serve/queue.h"

#include <algorithm>

#include "serve/http_error.h"
#include "serve/limits.h"

namespace forevec::serve {
namespace {

bool is_query(std::size_t token_count) { return token_count <= limits::max_query_tokens; }

HttpError make_cancellation_error() {
  return {HttpStatus::client_closed_request, "the client closed the connection"};
}

}  // namespace

// Lives on the request thread's stack. That thread blocks until `is_complete`, so until then the
// inference thread may access the entry without the lock.
struct Queue::QueueEntry {
  InferenceRequest request;
  std::size_t token_count = 0;
  std::size_t completed_count = 0;  // Sequences that have run.
  std::size_t scheduled_count = 0;  // Includes those in the running batch.
  bool retry_alone = false;         // Set after a shared batch failed.
  bool is_complete = false;
  std::exception_ptr error;
  std::condition_variable completion_signal;

  // Adds as many sequences as fit. Returns whether any were added.
  bool fill_batch(BatchBuilder& batch_builder) {
    while (scheduled_count < request.sequences.size() &&
           batch_builder.try_add(*request.sequences[scheduled_count]))
      ++scheduled_count;
    return scheduled_count > completed_count;
  }
};

void Queue::check_capacity(std::size_t token_count) const {
  const std::scoped_lock lock(mutex_);
  check_capacity_locked(token_count);
}

void Queue::check_capacity_locked(std::size_t token_count) const {
  if (token_count > token_limit_) {
    throw_http_error(HttpStatus::content_too_large,
                     "the request has more than {} tokens, which is the queue's capacity; send "
                     "smaller requests, or raise --max-queue-tokens",
                     token_limit_);
  }
  if ((is_query(token_count) ? queries_ : bulk_).token_count + token_count > token_limit_) {
    throw_http_error(HttpStatus::too_many_requests, "the queue is full; try again shortly");
  }
}

void Queue::run(InferenceRequest request) {
  if (request.sequences.empty()) return;
  QueueEntry entry{std::move(request)};
  for (const Sequence* sequence : entry.request.sequences)
    entry.token_count += sequence->count_tokens();

  std::unique_lock lock(mutex_);
  if (!entry.request.is_continuation || entry.token_count > token_limit_)
    check_capacity_locked(entry.token_count);
  PriorityClass& priority_class = is_query(entry.token_count) ? queries_ : bulk_;
  priority_class.entries.push_back(&entry);
  priority_class.token_count += entry.token_count;
  request_available_.notify_one();
  entry.completion_signal.wait(lock, [&] { return entry.is_complete; });
  if (entry.error) std::rethrow_exception(entry.error);
}

void Queue::run_inference_loop() {
  while (wait_for_work()) {
    run_queries_if_due();
    run_batch(bulk_);
  }
}

void Queue::close() {
  const std::scoped_lock lock(mutex_);
  is_closed_ = true;
  request_available_.notify_one();
}

Queue::Statistics Queue::get_statistics() const {
  const std::scoped_lock lock(mutex_);
  return {queries_.token_count + bulk_.token_count, batch_count_, row_count_};
}

bool Queue::wait_for_work() {
  const auto has_work = [&] { return !queries_.entries.empty() || !bulk_.entries.empty(); };
  std::unique_lock lock(mutex_);
  if (bulk_.entries.empty()) bulk_deadline_ = {};
  request_available_.wait(lock, [&] { return is_closed_ || has_work(); });
  return has_work();
}

void Queue::run_queries_if_due() {
  const auto start_time = Clock::now();
  if (start_time < bulk_deadline_) return;
  run_batch(queries_);
  const auto end_time = Clock::now();
  bulk_deadline_ = end_time + (end_time - start_time) / 3;
}

void Queue::run_batch(PriorityClass& priority_class) {
  const std::vector<QueueEntry*> entries = get_active_entries(priority_class);
  if (entries.empty()) return;
  QueueEntry& first_entry = *entries.front();
  std::vector<QueueEntry*> batch{&first_entry};
  std::exception_ptr error;
  try {
    BatchBuilder batch_builder = first_entry.request.empty_batch;
    first_entry.fill_batch(batch_builder);
    for (QueueEntry* other_entry : std::span(entries).subspan(1)) {
      if (first_entry.retry_alone || other_entry->retry_alone ||
          &other_entry->request.engine != &first_entry.request.engine)
        continue;
      batch.push_back(other_entry);
      if (!other_entry->fill_batch(batch_builder)) batch.pop_back();
    }
    batch_builder.run(first_entry.request.engine, [&] {
      if (std::ranges::all_of(batch,
                              [](QueueEntry* entry) { return entry->request.is_cancelled(); })) {
        throw make_cancellation_error();
      }
      if (&priority_class == &bulk_) run_queries_if_due();
    });
    const std::scoped_lock lock(mutex_);
    ++batch_count_;
    row_count_ += batch_builder.row_count();
  } catch (...) {
    error = std::current_exception();
  }
  complete_batch(priority_class, batch, std::move(error));
}

// Completes the cancelled entries with an error and returns the others.
std::vector<Queue::QueueEntry*> Queue::get_active_entries(PriorityClass& priority_class) {
  const std::scoped_lock lock(mutex_);
  std::vector<QueueEntry*> entries(priority_class.entries.begin(), priority_class.entries.end());
  std::erase_if(entries, [&](QueueEntry* entry) {
    if (!entry->request.is_cancelled()) return false;
    complete_entry(priority_class, *entry, std::make_exception_ptr(make_cancellation_error()));
    return true;
  });
  return entries;
}

void Queue::complete_batch(PriorityClass& priority_class, const std::vector<QueueEntry*>& batch,
                           std::exception_ptr error) {
  const std::scoped_lock lock(mutex_);
  if (error && batch.size() == 1)
    return complete_entry(priority_class, *batch.front(), std::move(error));
  for (QueueEntry* entry : batch) {
    if (error) {
      // Retries each request in its own batch, so that only the one that caused the error fails.
      entry->retry_alone = true;
      entry->scheduled_count = entry->completed_count;
    }
    entry->completed_count = entry->scheduled_count;
    if (entry->completed_count == entry->request.sequences.size())
      complete_entry(priority_class, *entry, nullptr);
  }
  if (&priority_class == &bulk_ && !priority_class.entries.empty() &&
      priority_class.entries.front() == batch.front()) {
    priority_class.entries.splice(priority_class.entries.end(), priority_class.entries,
                                  priority_class.entries.begin());
  }
}

void Queue::complete_entry(PriorityClass& priority_class, QueueEntry& entry,
                           std::exception_ptr error) {
  priority_class.entries.remove(&entry);
  priority_class.token_count -= entry.token_count;
  entry.error = std::move(error);
  entry.is_complete = true;
  // Notify under the lock: the woken thread destroys `entry`.
  entry.completion_signal.notify_one();
}

}  // namespace forevec::serve
