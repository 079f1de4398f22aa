#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <mutex>
#include <optional>
#include <span>
#include <string>

#include "base/file.h"

namespace forevec {

// An open file whose reads return the content that it had when it was opened, or throw Error.
// Renaming, replacing or removing its path has no effect on it. Threads may read it concurrently.
class VerifiedFile {
 public:
  explicit VerifiedFile(std::filesystem::path path);

  [[nodiscard]] const std::filesystem::path& path() const { return file_.path(); }
  [[nodiscard]] std::uint64_t size() const { return file_.size(); }

  void read(std::uint64_t offset, std::span<std::byte> bytes) const;

  // Returns the digest of the content. For a large file it is cached on disk until the file
  // changes, so that startup does not read gigabytes of weights.
  [[nodiscard]] std::string get_digest() const;

 private:
  // Every write updates `change_time`, and no system call can reset it.
  struct Status {
    std::uint64_t inode;
    std::uint64_t size;
    std::uint64_t link_count;
    std::int64_t modification_time;  // Nanoseconds since the epoch, as is `change_time`.
    std::int64_t change_time;

    bool operator==(const Status&) const = default;
  };

  [[nodiscard]] Status read_status() const;
  [[nodiscard]] Status get_verified_status() const;
  [[nodiscard]] bool has_same_content(const Status& current_status) const;

  // Throws if the content has changed. Otherwise returns whether the status was still `expected`,
  // which means that the reads since then are valid.
  [[nodiscard]] bool verify_status(const Status& expected) const;

  File file_;
  mutable std::mutex mutex_;
  mutable Status status_;  // The latest status at which the content was verified to be unchanged.
  mutable std::optional<std::string> digest_;
  mutable bool is_overwritten_ = false;
};

}  // namespace forevec
