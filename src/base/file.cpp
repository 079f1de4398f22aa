#include "base/file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <random>
#include <utility>

#include "base/fail.h"

namespace forevec {

// O_NONBLOCK prevents open() from blocking on a named pipe before it can be rejected.
File::File(std::filesystem::path path)
    : path_(std::move(path)), descriptor_(open(path_.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {
  if (descriptor_ < 0) fail_with_errno("cannot open " + path_.string());
  struct stat status{};
  if (fstat(descriptor_, &status) != 0 || !S_ISREG(status.st_mode)) {
    close(descriptor_);
    fail("{} is not a file", path_.string());
  }
  size_ = status.st_size;
}

File::~File() { close(descriptor_); }

void File::read(std::uint64_t offset, std::span<std::byte> bytes) const {
  while (!bytes.empty()) {
    const ssize_t byte_count =
        pread(descriptor_, bytes.data(), bytes.size(), static_cast<off_t>(offset));
    if (byte_count < 0 && errno == EINTR) continue;
    if (byte_count < 0) fail_with_errno("cannot read " + path_.string());
    if (byte_count == 0) fail("{} is truncated at byte {}", path_.string(), offset);
    bytes = bytes.subspan(byte_count);
    offset += byte_count;
  }
}

std::shared_ptr<const std::byte> File::map() const {
  void* address = mmap(nullptr, size_, PROT_READ, MAP_SHARED, descriptor_, 0);
  if (address == MAP_FAILED) fail_with_errno("cannot map " + path_.string());
  return {static_cast<std::byte*>(address),
          [size = size_](std::byte* mapping) { munmap(mapping, size); }};
}

std::string read_file(const std::filesystem::path& path, std::uint64_t max_size) {
  const File file(path);
  if (file.size() > max_size) {
    fail("{} has {} bytes, and the limit is {}", path.string(), file.size(), max_size);
  }
  std::string text(file.size(), '\0');
  file.read(0, std::as_writable_bytes(std::span(text)));
  return text;
}

std::filesystem::path make_temporary_path(const std::filesystem::path& path) {
  return path.string() + "." + std::to_string(std::random_device()()) + ".draft";
}

AtomicFile::AtomicFile(std::filesystem::path path, int mode)
    : path_(std::move(path)),
      temporary_path_(make_temporary_path(path_)),
      descriptor_(open(temporary_path_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode)) {
  if (descriptor_ < 0) fail_with_errno("cannot write " + path_.string());
}

AtomicFile::~AtomicFile() {
  close(descriptor_);
  if (!temporary_path_.empty()) unlink(temporary_path_.c_str());
}

void AtomicFile::write(std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    const ssize_t byte_count = ::write(descriptor_, bytes.data(), bytes.size());
    if (byte_count < 0 && errno == EINTR) continue;
    if (byte_count < 0) fail_with_errno("cannot write " + path_.string());
    bytes = bytes.subspan(byte_count);
  }
}

void AtomicFile::commit() {
  if (fsync(descriptor_) != 0 || std::rename(temporary_path_.c_str(), path_.c_str()) != 0) {
    fail_with_errno("cannot write " + path_.string());
  }
  temporary_path_.clear();
}

}  // namespace forevec
