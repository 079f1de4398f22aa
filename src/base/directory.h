#pragma once

#include <filesystem>
#include <functional>
#include <string_view>

namespace forevec {

// A temporary directory, which `commit` atomically renames to `path`.
class AtomicDirectory {
 public:
  explicit AtomicDirectory(const std::filesystem::path& path);
  AtomicDirectory(const AtomicDirectory&) = delete;
  AtomicDirectory& operator=(const AtomicDirectory&) = delete;
  ~AtomicDirectory();

  // The directory to write into. Use AtomicFile, which flushes to disk.
  [[nodiscard]] const std::filesystem::path& temporary_path() const { return temporary_path_; }

  // Atomically replaces the directory at `path`, under a lock on its parent. `before_commit` runs
  // while the lock is held, and may throw to leave the old directory unchanged.
  void commit(const std::function<void()>& before_commit = {});

 private:
  std::filesystem::path path_;
  std::filesystem::path temporary_path_;
};

// Writes `bytes` to `path` atomically and flushes the file to disk.
void write_atomically(const std::filesystem::path& path, std::string_view bytes);

}  // namespace forevec
