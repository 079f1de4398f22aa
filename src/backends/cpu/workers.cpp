#include "backends/cpu/workers.h"

#include <dlfcn.h>
#include <omp.h>

#include <atomic>
#include <cstdint>
#include <exception>
#include <vector>

#include "backends/cpu/memory.h"
#include "base/system.h"

namespace forevec::cpu {
namespace {

struct alignas(cache_line_size) TaskRange {
  std::atomic<int> next;
  int end;
};

// By default, LLVM's OpenMP workers spin for 200 ms after each parallel region, which takes their
// cores from other processes. The setting applies to the calling thread's workers. GNU's runtime,
// which PyTorch may have loaded instead, lacks the function and spins only briefly.
bool limit_spin_time() {
  constexpr int spin_milliseconds = 2;
  const auto set_blocktime =
      reinterpret_cast<void (*)(int)>(dlsym(RTLD_DEFAULT, "kmp_set_blocktime"));
  if (set_blocktime == nullptr || get_environment_variable("KMP_BLOCKTIME") ||
      get_environment_variable("OMP_WAIT_POLICY")) {
    return false;
  }
  set_blocktime(spin_milliseconds);
  return true;
}

}  // namespace

// Work stealing: each worker runs its contiguous range of tasks first, then steals from the other
// ranges. It thus mainly reads rows that it wrote, which matters when cores share no cache.
void parallel_for(int thread_count, int task_count, const std::function<void(int, int)>& function) {
  [[maybe_unused]] thread_local const bool is_spin_time_limited = limit_spin_time();
  std::vector<TaskRange> task_ranges(thread_count);
  for (int i = 0; i < thread_count; ++i) {
    task_ranges[i].next = static_cast<int>(std::int64_t{task_count} * i / thread_count);
    task_ranges[i].end = static_cast<int>(std::int64_t{task_count} * (i + 1) / thread_count);
  }
  std::atomic_flag has_failed;
  std::exception_ptr first_error;
#pragma omp parallel num_threads(thread_count) if (task_count > 1)
  {
    omp_set_num_threads(1);  // Applies until the parallel region ends.
    const int worker_index = omp_get_thread_num();
    try {
      for (int range_offset = 0; range_offset < thread_count; ++range_offset) {
        TaskRange& task_range = task_ranges[(worker_index + range_offset) % thread_count];
        while (task_range.next < task_range.end && !has_failed.test()) {
          if (const int task_index = task_range.next++; task_index < task_range.end)
            function(task_index, worker_index);
        }
      }
    } catch (...) {
      if (!has_failed.test_and_set()) first_error = std::current_exception();
    }
  }
  if (first_error) std::rethrow_exception(first_error);
}

}  // namespace forevec::cpu
