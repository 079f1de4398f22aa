#pragma once

#include <functional>
#include <utility>
#include <vector>

namespace forevec {

class Pipeline;
struct Sequence;

// While it exists, `run_inputs` on the constructing thread passes its sequences to `scheduler`
// instead of batching them itself. The server uses it to queue the model work of library calls.
class ScopedScheduler {
 public:
  // Returns once every sequence has run on the pipeline's engine.
  using Scheduler = std::function<void(const Pipeline&, std::vector<Sequence*>)>;

  explicit ScopedScheduler(Scheduler scheduler)
      : scheduler_(std::move(scheduler)), previous_(std::exchange(current, &scheduler_)) {}
  ScopedScheduler(const ScopedScheduler&) = delete;
  ScopedScheduler& operator=(const ScopedScheduler&) = delete;
  ~ScopedScheduler() { current = previous_; }

  // Null if the calling thread has none.
  [[nodiscard]] static const Scheduler* get_current() { return current; }

 private:
  static inline thread_local const Scheduler* current = nullptr;

  Scheduler scheduler_;
  const Scheduler* previous_;
};

}  // namespace forevec
