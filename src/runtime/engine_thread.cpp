#include "runtime/engine_thread.h"

#include <unistd.h>

#include <condition_variable>
#include <deque>
#include <exception>
#include <future>
#include <memory>
#include <mutex>
#include <thread>

#include "base/fail.h"

namespace forevec {
namespace {

class TaskQueue {
 public:
  // An empty task makes `process_tasks` return.
  void push(std::packaged_task<void()> task) {
    const std::scoped_lock lock(mutex_);
    tasks_.push_back(std::move(task));
    task_available_.notify_one();
  }

  void process_tasks() {
    for (auto task = pop(); task.valid(); task = pop()) task();
  }

 private:
  std::packaged_task<void()> pop() {
    std::unique_lock lock(mutex_);
    task_available_.wait(lock, [&] { return !tasks_.empty(); });
    auto task = std::move(tasks_.front());
    tasks_.pop_front();
    return task;
  }

  std::mutex mutex_;
  std::condition_variable task_available_;
  std::deque<std::packaged_task<void()>> tasks_;
};

thread_local TaskQueue* caller_queue = nullptr;

// The thread is never joined, since other threads may still be using it at exit.
TaskQueue& get_engine_queue() {
  static const pid_t owner_pid = getpid();
  static TaskQueue* const engine_queue = [] {
    auto* queue = new TaskQueue;
    std::thread([queue] { queue->process_tasks(); }).detach();
    return queue;
  }();
  if (getpid() != owner_pid) {
    fail<Error>("forevec cannot embed in a fork of a process that has embedded: spawn the process");
  }
  return *engine_queue;
}

}  // namespace

void run_on_engine_thread(const std::function<void()>& function) {
  const auto callback_queue = std::make_shared<TaskQueue>();
  std::exception_ptr error;
  get_engine_queue().push(std::packaged_task<void()>([&function, &error, callback_queue] {
    caller_queue = callback_queue.get();
    try {
      function();
    } catch (...) {
      error = std::current_exception();
    }
    callback_queue->push({});
  }));
  callback_queue->process_tasks();
  if (error) std::rethrow_exception(error);
}

void run_on_calling_thread(const std::function<void()>& callback) {
  if (caller_queue == nullptr) return callback();
  std::packaged_task<void()> task(callback);
  std::future<void> completion = task.get_future();
  caller_queue->push(std::move(task));
  completion.get();
}

Progress bind_to_calling_thread(const Progress& progress) {
  return [progress](std::string_view task, std::int64_t done, std::int64_t total) {
    if (progress) run_on_calling_thread([&] { progress(task, done, total); });
  };
}

}  // namespace forevec
