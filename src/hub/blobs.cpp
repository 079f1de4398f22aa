#include "hub/blobs.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <forevec-bridge/src/hub_checksum.rs.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <functional>
#include <optional>
#include <thread>

#include "base/fail.h"
#include "base/file.h"
#include "base/file_lock.h"
#include "ffi/call.h"
#include "hub/settings.h"

namespace forevec::hub {
namespace {

namespace fs = std::filesystem;

// The second attempt starts from byte 0, in case the resumed partial file was corrupt.
constexpr int max_download_count = 2;

// An exclusive flock, compatible with Python's filelock. It has no timeout, because the kernel
// releases the lock when a process exits.
class BlobLock {
 public:
  BlobLock(const fs::path& path, const std::function<void()>& on_wait) {
    fs::create_directories(path.parent_path());
    while (!try_lock(path)) {
      on_wait();
      std::this_thread::sleep_for(poll_interval);
    }
  }
  BlobLock(const BlobLock&) = delete;
  BlobLock& operator=(const BlobLock&) = delete;
  ~BlobLock() { close(descriptor_); }

 private:
  bool try_lock(const fs::path& path) {
    descriptor_ = open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0664);
    if (descriptor_ < 0) fail_with_errno("cannot write " + path.string());
    fchmod(descriptor_, 0664);  // Ignore the umask, for a cache shared by a group.
    // On a file system without locks, the checksum still rejects a corrupt file.
    if (try_lock_file(descriptor_, path)) return true;
    close(descriptor_);
    return false;
  }

  int descriptor_ = -1;
};

// The hub's ETag is the SHA-256 of a large file, and Git's blob id of a small one. Some mirrors use
// the plain SHA-1. Any other ETag is not a checksum.
std::optional<std::string> find_content_mismatch(const fs::path& path, const RemoteFile& file) {
  const std::uint64_t size = fs::file_size(path);
  if (size != file.size.value_or(size)) {
    return fmt::format("it has {} bytes instead of {}", size, *file.size);
  }
  if (file.etag.find_first_not_of("0123456789abcdef") != std::string::npos) return std::nullopt;
  const auto path_bytes = to_rust_bytes(path.native());
  return call_rust<Error>("cannot read " + path.string(), [&]() -> std::optional<std::string> {
    if (file.etag.size() == 64) {
      const std::string actual_checksum(ffi::compute_file_sha256(path_bytes));
      if (actual_checksum != file.etag)
        return fmt::format("its SHA-256 is {}, not {}", actual_checksum, file.etag);
    } else if (file.etag.size() == 40) {
      const std::string header = fmt::format("blob {}", size) + '\0';
      const std::string actual_checksum(ffi::compute_file_sha1(path_bytes, to_rust_bytes(header)));
      if (actual_checksum != file.etag &&
          std::string(ffi::compute_file_sha1(path_bytes, {})) != file.etag) {
        return fmt::format("its Git SHA-1 is {}, not {}", actual_checksum, file.etag);
      }
    }
    return std::nullopt;
  });
}

void download_blob(HubClient& client, const RemoteFile& file, const fs::path& blob_path) {
  const fs::path partial_path = blob_path.string() + ".incomplete";
  fs::create_directories(blob_path.parent_path());
  for (int download_count = 1;; ++download_count) {
    client.download_file(file, partial_path);
    const auto mismatch = find_content_mismatch(partial_path, file);
    if (!mismatch) break;
    fs::remove(partial_path);
    if (download_count == max_download_count) {
      fail<Error>("{}: {}. The hub, a mirror or a proxy sends corrupt data",
                  client.describe_failure(file.name), *mismatch);
    }
  }
  if (const File written_file(partial_path); fsync(written_file.descriptor()) != 0) {
    fail_with_errno("cannot write " + partial_path.string());
  }
  fs::rename(partial_path, blob_path);
}

// Without symbolic links the snapshot holds the file itself. Other snapshots may link to an
// existing blob, so it is moved only if `is_newly_downloaded`, and copied otherwise.
void link_blob(const fs::path& blob_path, bool is_newly_downloaded, const fs::path& target) {
  fs::create_directories(target.parent_path());
  fs::remove(target);  // It may be a dangling link.
  if (are_symlinks_enabled()) {
    std::error_code error;
    fs::create_symlink(blob_path.lexically_relative(target.parent_path()), target, error);
    if (!error) return;
  }
  const fs::path source = is_newly_downloaded ? blob_path : make_temporary_path(blob_path);
  if (!is_newly_downloaded) fs::copy_file(blob_path, source);
  fs::rename(source, target);
}

}  // namespace

void add_to_snapshot(HubClient& client, const fs::path& repository_directory,
                     const std::string& commit, const std::string& file_name) {
  const RemoteFile file = client.fetch_metadata(commit, file_name);
  const fs::path target = repository_directory / "snapshots" / commit / file_name;
  const BlobLock lock(repository_directory.parent_path() / ".locks" /
                          repository_directory.filename() / (file.etag + ".lock"),
                      [&] { client.report_wait("Waiting for another download of " + file_name); });
  if (!fs::exists(target)) {
    const fs::path blob_path = repository_directory / "blobs" / file.etag;
    const bool is_newly_downloaded =
        !fs::exists(blob_path) || find_content_mismatch(blob_path, file).has_value();
    if (is_newly_downloaded) download_blob(client, file, blob_path);
    link_blob(blob_path, is_newly_downloaded, target);
  }
  client.report_download(file, fs::file_size(target), true);
}

}  // namespace forevec::hub
