#include "gil.h"

#include <nanobind/nanobind.h>

#include <chrono>
#include <exception>
#include <utility>

#include "ffi/unicode.h"
#include "frontend/console.h"

namespace forevec::python {
namespace {

thread_local PyThreadState* released_state = nullptr;
thread_local std::exception_ptr logging_error;

void release_gil() { released_state = PyEval_SaveThread(); }

void acquire_gil() { PyEval_RestoreThread(std::exchange(released_state, nullptr)); }

// Checks at most every 100 ms, because acquiring the GIL may block.
void check_python_signals() {
  thread_local std::chrono::steady_clock::time_point next_check_time;
  const auto now = std::chrono::steady_clock::now();
  if (released_state == nullptr || now < next_check_time) return;
  next_check_time = now + std::chrono::milliseconds(100);

  rethrow_logging_error();
  acquire_gil();
  const std::exception_ptr signal_error =
      PyErr_CheckSignals() == 0 ? nullptr : std::make_exception_ptr(nanobind::python_error());
  release_gil();
  if (signal_error) std::rethrow_exception(signal_error);
}

}  // namespace

ReleasedGil::ReleasedGil() { release_gil(); }

ReleasedGil::~ReleasedGil() {
  if (std::uncaught_exceptions() > 0) {
    erase_progress_bar();  // Before the traceback is printed.
    logging_error = nullptr;
  }
  acquire_gil();
}

Progress make_interruptible_progress(bool show_bar) {
  return [show_bar](std::string_view task, std::int64_t completed_count, std::int64_t total_count) {
    if (show_bar) make_progress_bar()(task, completed_count, total_count);
    check_python_signals();
  };
}

void log_to_python(std::string_view message) {
  erase_progress_bar();
  const nanobind::gil_scoped_acquire gil;
  try {
    nanobind::module_::import_("forevec.log")
        .attr("log_message")(escape_controls_in_lines(message).c_str());
  } catch (const nanobind::python_error&) {
    logging_error = std::current_exception();
  }
}

void rethrow_logging_error() {
  if (logging_error) std::rethrow_exception(std::exchange(logging_error, nullptr));
}

}  // namespace forevec::python
