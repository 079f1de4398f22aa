#pragma once

#include <functional>

#include "forevec/types.h"

namespace forevec {

// Queues `function` on the process's single compute thread, waits for it and rethrows its
// exception. OpenMP creates a thread team for each calling thread, so only this thread may use
// OpenMP.
void run_on_engine_thread(const std::function<void()>& function);

// On the engine thread, runs `callback` on the thread blocked in `run_on_engine_thread`. On any
// other thread, calls it directly.
void run_on_calling_thread(const std::function<void()>& callback);

// Wraps `progress`, which may be empty, so that calls from the engine thread run on the calling
// thread.
Progress bind_to_calling_thread(const Progress& progress);

}  // namespace forevec
