#include "frontend/console.h"

#include <fmt/format.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <chrono>
#include <csignal>
#include <cstdio>
#include <mutex>
#include <string>

#include "base/fail.h"
#include "base/system.h"
#include "ffi/unicode.h"

namespace forevec {
namespace {

using Clock = std::chrono::steady_clock;

constexpr std::string_view erase_line = "\r\x1b[K";

std::atomic<bool> is_bar_visible;
std::atomic<const char*> interruption_message;
std::atomic<bool> defers_interruption;
std::atomic<int> deferred_signal;
std::atomic<Clock::time_point> deferred_signal_time;

// Async-signal-safe. Write errors are ignored.
void write_to_stderr(std::string_view text) {
  [[maybe_unused]] const ssize_t written_count = write(STDERR_FILENO, text.data(), text.size());
}

// Terminates by `signal`, so that a parent shell detects the interruption and stops its loop.
void reraise_signal(int signal) {
  std::signal(signal, SIG_DFL);
  std::raise(signal);
}

void handle_interruption(int signal) {
  erase_progress_bar();
  if (defers_interruption) {
    if (deferred_signal == 0) {
      deferred_signal_time = Clock::now();
      deferred_signal = signal;
      write_to_stderr("Stopping after this step. Press Ctrl-C again to stop without saving.\n");
    }
    // Programs such as `timeout` send their signal twice: to the process, and to its group.
    if (Clock::now() - deferred_signal_time.load() < std::chrono::milliseconds(200)) return;
  }
  if (const char* message = interruption_message) write_to_stderr(message);
  reraise_signal(signal);
}

std::string format_quantity(double count) {
  if (count >= 1e9) return fmt::format("{:.2f}G", count / 1e9);
  if (count >= 1e6) return fmt::format("{:.1f}M", count / 1e6);
  if (count >= 1e4) return fmt::format("{:.1f}k", count / 1e3);
  return count >= 100 ? fmt::format("{:.0f}", count) : fmt::format("{:.3g}", count);
}

std::string format_duration(double seconds) {
  const auto rounded_seconds = static_cast<std::int64_t>(seconds + 1);
  if (rounded_seconds < 3600)
    return fmt::format("{}:{:02}", rounded_seconds / 60, rounded_seconds % 60);
  return fmt::format("{}:{:02}:{:02}", rounded_seconds / 3600, rounded_seconds / 60 % 60,
                     rounded_seconds % 60);
}

int get_terminal_width() {
  winsize size{};
  return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

class ProgressBar {
 public:
  void update(std::string_view task, std::int64_t completed_count, std::int64_t total_count) {
    const std::scoped_lock lock(mutex_);
    const auto now = Clock::now();
    if (task != task_ || completed_count < initial_count_) {
      task_ = task;
      initial_count_ = completed_count;
      start_time_ = now;
      last_draw_time_ = {};  // Draws a new task immediately.
    }
    if (total_count > 0 && completed_count >= total_count) return erase_progress_bar();
    if (is_bar_visible && now - last_draw_time_ < std::chrono::milliseconds(100)) return;
    last_draw_time_ = now;
    const std::string text = format_line(completed_count, total_count,
                                         std::chrono::duration<double>(now - start_time_).count());
    is_bar_visible = true;
    // Truncates to the terminal width, because a wrapped line cannot be erased.
    write_to_stderr(fmt::format("{}{:.{}}", erase_line, text, get_terminal_width() - 1));
  }

 private:
  [[nodiscard]] std::string format_line(double completed_count, double total_count,
                                        double seconds) const {
    const double rate = seconds > 0 ? (completed_count - initial_count_) / seconds : 0;
    std::string statistics_text = format_quantity(completed_count);
    if (total_count > 0) statistics_text += "/" + format_quantity(total_count);
    if (rate > 0) statistics_text += fmt::format("  {}/s", format_quantity(rate));
    if (rate > 0 && total_count > 0)
      statistics_text +=
          fmt::format("  {} left", format_duration((total_count - completed_count) / rate));
    const std::string task = escape_controls(task_);
    if (total_count <= 0) return task + "  " + statistics_text;

    const int width = std::clamp(get_terminal_width() - static_cast<int>(task.size()) - 42, 5, 30);
    const std::string filled_part(static_cast<std::size_t>(width * completed_count / total_count),
                                  '#');
    return fmt::format("{} [{:.<{}}] {}", task, filled_part, width, statistics_text);
  }

  std::mutex mutex_;
  std::string task_;
  std::int64_t initial_count_ = 0;  // A resumed task does not start at 0.
  Clock::time_point start_time_;
  Clock::time_point last_draw_time_;
};

}  // namespace

void erase_progress_bar() {
  if (is_bar_visible.exchange(false)) write_to_stderr(erase_line);
}

void install_signal_handlers() {
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  for (const int signal : {SIGINT, SIGTERM}) {
    // Keeps an inherited SIG_IGN, as set for a script's background jobs.
    if (std::signal(signal, handle_interruption) == SIG_IGN) std::signal(signal, SIG_IGN);
  }
}

void set_interruption_message(const char* message) { interruption_message = message; }

void run_interruptible(const std::function<void(const Progress&)>& function) {
  struct Interrupted {};
  defers_interruption = true;
  try {
    function([bar = make_progress_bar()](std::string_view task, std::int64_t completed_count,
                                         std::int64_t total_count) {
      if (deferred_signal != 0) throw Interrupted();
      bar(task, completed_count, total_count);
    });
  } catch (const Interrupted&) {
    reraise_signal(deferred_signal);
  }
  defers_interruption = false;
}

void print(std::string_view text) {
  const std::string escaped_text = escape_controls_in_lines(text);
  erase_progress_bar();
  if (std::fwrite(escaped_text.data(), 1, escaped_text.size(), stdout) == escaped_text.size() &&
      std::fflush(stdout) == 0) {
    return;
  }
  if (errno == EPIPE) reraise_signal(SIGPIPE);
  fail_with_errno("cannot write to standard output");
}

void log_message(std::string_view message) {
  const std::string line = escape_controls_in_lines(message) + '\n';
  erase_progress_bar();
  write_to_stderr(line);
}

std::string format_count(std::int64_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

Progress make_progress_bar() {
  static ProgressBar bar;
  static const bool is_terminal =
      isatty(STDERR_FILENO) != 0 && get_environment_variable("TERM") != "dumb";
  return [](std::string_view task, std::int64_t completed_count, std::int64_t total_count) {
    if (is_terminal) bar.update(task, completed_count, total_count);
  };
}

}  // namespace forevec
