#pragma once

#include <concepts>

#include "forevec/types.h"

namespace forevec::python {

// Releases the GIL for its lifetime. Unlike nanobind's guard, it is safe during interpreter
// shutdown.
class ReleasedGil {
 public:
  ReleasedGil();
  ReleasedGil(const ReleasedGil&) = delete;
  ReleasedGil& operator=(const ReleasedGil&) = delete;
  ~ReleasedGil();
};

auto run_without_gil(const std::invocable auto& function) {
  const ReleasedGil released_gil;
  return function();
}

// Returns a progress callback for use without the GIL. It runs Python's signal handlers and
// rethrows their exceptions. `show_bar` also draws the progress bar.
Progress make_interruptible_progress(bool show_bar);

// Passes `message` to the logger "forevec". Call it without the GIL. An exception, which may come
// from a signal handler, is deferred to a later progress callback, where a job can stop safely.
void log_to_python(std::string_view message);

// Throws that deferred exception, if no progress callback has.
void rethrow_logging_error();

}  // namespace forevec::python
