#include "base/file_lock.h"

#include <sys/file.h>
#include <sys/stat.h>

#include <cerrno>

namespace forevec {

void lock_file(int descriptor) { flock(descriptor, LOCK_EX); }

bool try_lock_file(int descriptor, const std::filesystem::path& path) {
  if (flock(descriptor, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) return false;
  struct stat descriptor_status{};
  struct stat path_status{};
  return fstat(descriptor, &descriptor_status) == 0 && stat(path.c_str(), &path_status) == 0 &&
         descriptor_status.st_ino == path_status.st_ino;
}

}  // namespace forevec
