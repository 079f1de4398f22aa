#include "train/run_directory.h"

#include <cerrno>

#include "base/directory.h"
#include "base/fail.h"
#include "base/file_lock.h"
#include "train/log.h"

namespace forevec::training {
namespace {

namespace fs = std::filesystem;

constexpr const char* log_name = "log.jsonl";
constexpr const char* plot_name = "loss.svg";
constexpr const char* checkpoint_name = "checkpoint";

fs::path get_run_directory(const fs::path& output) {
  const fs::path path = fs::absolute(output).lexically_normal();
  return (path.has_filename() ? path : path.parent_path()).string() + ".training";
}

}  // namespace

fs::path RunDirectory::get_checkpoint_path(const fs::path& output) {
  return get_run_directory(output) / checkpoint_name;
}

RunDirectory::RunDirectory(const fs::path& output) : directory_(get_run_directory(output)) {
  std::error_code ignored_error;
  fs::create_directories(directory_, ignored_error);
  stream_.open(directory_ / log_name, std::ios::app);
  if (!stream_) fail_with_errno("cannot write " + (directory_ / log_name).string());
  lock_.emplace(directory_ / log_name);
  if (!try_lock_file(lock_->descriptor(), lock_->path())) {
    fail("another run is training {}; wait for it, or choose another directory", output.string());
  }
}

RunDirectory::~RunDirectory() {
  std::error_code ignored_error;
  if (fs::is_empty(directory_ / log_name, ignored_error))
    fs::remove(directory_ / log_name, ignored_error);
  fs::remove(directory_, ignored_error);  // Only if it is empty.
}

void RunDirectory::start_log(std::string_view resumed_log) {
  for (const fs::path& path : fs::directory_iterator(directory_)) {
    if (path.extension() == ".draft") fs::remove_all(path);
  }
  fs::resize_file(directory_ / log_name, 0);
  append_log(resumed_log);
}

void RunDirectory::append_log_line(const std::string& line) { append_log(line + '\n'); }

void RunDirectory::append_log(std::string_view text) {
  log_ += text;
  if (!(stream_ << text << std::flush)) {
    fail_with_errno("cannot write " + (directory_ / log_name).string());
  }
}

std::vector<fs::path> RunDirectory::write_log_files() const {
  write_atomically(directory_ / plot_name, render_loss_plot(log_));
  return {directory_ / log_name, directory_ / plot_name};
}

void RunDirectory::remove_files() const {
  for (const char* name : {checkpoint_name, plot_name, log_name}) fs::remove_all(directory_ / name);
}

}  // namespace forevec::training
