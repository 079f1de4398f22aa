#pragma once

#include <algorithm>
#include <cstddef>
#include <functional>
#include <vector>

namespace forevec::search {

// Calls `function` with each task number below `task_count`, on the engine's threads. With one
// thread or one task it stays on the calling thread, and so does not wait for the engine.
void run_in_parallel(int thread_count, std::size_t task_count,
                     const std::function<void(int)>& function);

// Returns `function(begin, end)` for consecutive ranges of the indices below `index_count`. The
// ranges do not depend on `thread_count`, so neither does the rounding of a sum over them.
template <class Function>
auto map_index_ranges(int thread_count, std::size_t index_count, const Function& function) {
  constexpr std::size_t range_size = std::size_t{1} << 16;
  std::vector<decltype(function(0, 0))> results((index_count + range_size - 1) / range_size);
  run_in_parallel(thread_count, results.size(), [&](int task) {
    results[task] = function(task * range_size, std::min(index_count, (task + 1) * range_size));
  });
  return results;
}

}  // namespace forevec::search
