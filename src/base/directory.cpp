#include "base/directory.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>

#include "base/fail.h"
#include "base/file.h"
#include "base/file_lock.h"

namespace forevec {
namespace {

namespace fs = std::filesystem;

// Resolves symlinks and removes a trailing slash, so that the temporary directory is a sibling of
// the real directory.
fs::path resolve_path(const fs::path& path) {
  const fs::path resolved_path = fs::weakly_canonical(fs::absolute(path));
  return resolved_path.has_filename() ? resolved_path : resolved_path.parent_path();
}

// Rejects a mount point, which cannot be renamed, and the working directory, where a shell would be
// left in a deleted directory.
void require_replaceable(const fs::path& directory) {
  struct stat directory_status{};
  struct stat parent_status{};
  if (stat(directory.c_str(), &directory_status) != 0 ||
      stat(directory.parent_path().c_str(), &parent_status) != 0)
    return;
  if (directory_status.st_dev != parent_status.st_dev || fs::equivalent(directory, ".")) {
    fail(
        "{} is the working directory or a mount point, which cannot be replaced atomically: use a "
        "subdirectory",
        directory.string());
  }
}

// Holds an exclusive lock on a directory. The destructor flushes the directory's entries to disk.
class DirectoryLock {
 public:
  explicit DirectoryLock(const fs::path& directory)
      : descriptor_(open(directory.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC)) {
    if (descriptor_ < 0) fail_with_errno("cannot open " + directory.string());
    lock_file(descriptor_);
  }
  DirectoryLock(const DirectoryLock&) = delete;
  DirectoryLock& operator=(const DirectoryLock&) = delete;
  ~DirectoryLock() {
    fsync(descriptor_);
    close(descriptor_);
  }

 private:
  int descriptor_;
};

// Swaps two paths atomically. Network file systems do not support that, so the fallback renames
// through `backup_path`.
bool exchange_paths(const fs::path& temporary_path, const fs::path& path) {
#ifdef __APPLE__
  if (renamex_np(temporary_path.c_str(), path.c_str(), RENAME_SWAP) == 0) return true;
#else
  if (renameat2(AT_FDCWD, temporary_path.c_str(), AT_FDCWD, path.c_str(), RENAME_EXCHANGE) == 0)
    return true;
#endif
  const std::string backup_path = temporary_path.string() + ".old";
  return std::rename(path.c_str(), backup_path.c_str()) == 0 &&
         std::rename(temporary_path.c_str(), path.c_str()) == 0 &&
         std::rename(backup_path.c_str(), temporary_path.c_str()) == 0;
}

}  // namespace

void write_atomically(const fs::path& path, std::string_view bytes) {
  AtomicFile file(path);
  file.write(bytes);
  file.commit();
}

AtomicDirectory::AtomicDirectory(const fs::path& path)
    : path_(resolve_path(path)), temporary_path_(make_temporary_path(path_)) {
  require_replaceable(path_);
  std::error_code ignored_error;
  fs::create_directories(path_.parent_path(), ignored_error);
  if (mkdir(temporary_path_.c_str(), 0777) != 0) fail_with_errno("cannot write " + path.string());
  if (fs::is_directory(path_)) fs::permissions(temporary_path_, fs::status(path_).permissions());
}

// After `commit`, `temporary_path_` is either absent or holds the replaced directory.
AtomicDirectory::~AtomicDirectory() {
  std::error_code ignored_error;
  fs::remove_all(temporary_path_, ignored_error);
}

void AtomicDirectory::commit(const std::function<void()>& before_commit) {
  const DirectoryLock lock(path_.parent_path());
  if (before_commit) before_commit();
  if (std::rename(temporary_path_.c_str(), path_.c_str()) == 0) return;
  if ((errno != ENOTEMPTY && errno != EEXIST) || !exchange_paths(temporary_path_, path_)) {
    fail_with_errno("cannot write " + path_.string());
  }
}

}  // namespace forevec
