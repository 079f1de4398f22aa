#pragma once

#include <functional>

namespace forevec::cpu {

// Calls function(task_index, worker_index) for each of `task_count` tasks, on `thread_count`
// workers. Libraries called from a task run single-threaded. If tasks throw, one of the exceptions
// is rethrown.
void parallel_for(int thread_count, int task_count,
                  const std::function<void(int task_index, int worker_index)>& function);

}  // namespace forevec::cpu
