#include "search/parallel.h"

#include <algorithm>

#include "backends/cpu/workers.h"
#include "runtime/engine_thread.h"

namespace forevec::search {

void run_in_parallel(int thread_count, std::size_t task_count,
                     const std::function<void(int)>& function) {
  const int count = static_cast<int>(task_count);
  if (std::min(thread_count, count) <= 1) {
    for (int task = 0; task < count; ++task) function(task);
    return;
  }
  run_on_engine_thread([&] {
    cpu::parallel_for(std::min(thread_count, count), count, [&](int task, int) { function(task); });
  });
}

}  // namespace forevec::search
