#pragma once

#include <filesystem>
#include <fstream>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/file.h"

namespace forevec::training {

// The OUTPUT.training directory, with the log, loss plot and checkpoint of an unfinished run.
class RunDirectory {
 public:
  static std::filesystem::path get_checkpoint_path(const std::filesystem::path& output);

  // Locks the directory against concurrent runs without modifying its contents.
  explicit RunDirectory(const std::filesystem::path& output);
  RunDirectory(const RunDirectory&) = delete;
  RunDirectory& operator=(const RunDirectory&) = delete;
  ~RunDirectory();  // Removes the directory if it has no log or checkpoint.

  // Resets the log to `resumed_log` and removes temporary files left by a killed run.
  void start_log(std::string_view resumed_log);

  void append_log_line(const std::string& line);
  [[nodiscard]] const std::string& log_text() const { return log_; }

  // Writes the loss plot and returns the paths of the log and the plot.
  std::vector<std::filesystem::path> write_log_files() const;

  // Removes only the files that a run writes.
  void remove_files() const;

 private:
  void append_log(std::string_view text);

  std::filesystem::path directory_;
  std::ofstream stream_;
  std::optional<File> lock_;
  std::string log_;
};

}  // namespace forevec::training
