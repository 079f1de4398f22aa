#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

#include "forevec/types.h"

namespace forevec {

// Ignores SIGPIPE and SIGXFSZ, so that writes fail with an error, and erases the progress bar on
// SIGINT and SIGTERM.
void install_signal_handlers();

// Sets the message printed on interruption. `message` must be a string literal or null.
void set_interruption_message(const char* message);

// Runs `function` with deferred interruption: after Ctrl-C its progress callback throws, so that it
// can save state, and the process exits once the exception propagates here. A second Ctrl-C exits
// immediately.
void run_interruptible(const std::function<void(const Progress&)>& function);

// Writes `text` to standard output with control characters escaped. Exits by SIGPIPE if the pipe is
// closed.
void print(std::string_view text);

// Writes `message` and a newline to standard error with control characters escaped.
void log_message(std::string_view message);

// Returns e.g. "1 row" or "2 rows".
std::string format_count(std::int64_t count, std::string_view noun);

// Returns a callback that draws a progress bar with rate and remaining time if standard error is a
// terminal. A total of 0 means unknown. The bar is erased when its task completes or other output
// is printed.
Progress make_progress_bar();

// Async-signal-safe.
void erase_progress_bar();

}  // namespace forevec
