#include "io/partial_file.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <fstream>
#include <sstream>
#include <utility>

#include "base/digest.h"
#include "base/fail.h"
#include "base/file.h"
#include "base/file_lock.h"

namespace forevec {
namespace fs = std::filesystem;
namespace {

constexpr std::size_t checksum_block_size = std::size_t{1} << 20;

// Writes through a symlink, so that the link is preserved.
fs::path resolve_symlink(const fs::path& path) {
  std::error_code error;
  return fs::is_symlink(path, error) && fs::exists(path, error) ? fs::canonical(path) : path;
}

int open_locked(const fs::path& partial_file_path, const fs::path& path) {
  // Grants group and others no more permissions than the replaced file did.
  struct stat existing_status{};
  const mode_t mode =
      stat(path.c_str(), &existing_status) == 0 ? (existing_status.st_mode & 0666) | 0600 : 0666;
  const int descriptor =
      open(partial_file_path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, mode);
  if (descriptor < 0) fail_with_errno("cannot write " + partial_file_path.string());

  if (!try_lock_file(descriptor, partial_file_path)) {
    close(descriptor);
    fail("another job is writing {}; wait for it, or write to another file", path.string());
  }
  return descriptor;
}

}  // namespace

void PartialFile::check_writable(const fs::path& path) {
  if (std::error_code error; fs::exists(path, error)) {
    if (!fs::is_regular_file(path)) fail("cannot write {}: it is not a file", path.string());
    if (access(path.c_str(), W_OK) != 0) fail_with_errno("cannot write " + path.string());
  }
  const AtomicFile probe_file(resolve_symlink(path));
}

PartialFile::PartialFile(const fs::path& path)
    : path_(resolve_symlink(path)),
      partial_path_(path_.string() + ".partial"),
      record_path_(path_.string() + ".resume"),
      descriptor_(open_locked(partial_path_, path_)) {
  load_record();
}

PartialFile::~PartialFile() {
  const bool is_resumable = !is_committed_ && (checkpoint_state_ || is_corrupt_);
  if (!is_resumable) unlink(record_path_.c_str());
  if (!is_resumable && !is_committed_) unlink(partial_path_.c_str());
  close(descriptor_);
}

void PartialFile::Checksum::update(std::string_view bytes) {
  while (!bytes.empty()) {
    const std::size_t byte_count = std::min(bytes.size(), checksum_block_size - block_.size());
    block_ += bytes.substr(0, byte_count);
    bytes.remove_prefix(byte_count);
    if (block_.size() == checksum_block_size) block_ = compute_digest(block_);
  }
}

std::string PartialFile::Checksum::get_value() const { return compute_digest(block_); }

// The record has two lines: "SIZE HEADER_SIZE CHECKSUM STATE", and the digest of that line.
void PartialFile::load_record() {
  const off_t file_size = lseek(descriptor_, 0, SEEK_END);
  std::ifstream record(record_path_);
  if (file_size <= 0 || !record) return;

  is_corrupt_ = true;
  std::string line;
  std::string line_digest;
  if (!std::getline(record, line) || !(record >> line_digest) ||
      compute_digest(line) != line_digest)
    return;
  std::istringstream fields(line);
  std::string expected_checksum;
  std::string state;
  std::getline(fields >> size_ >> header_size_ >> expected_checksum >> std::ws, state);
  if (std::cmp_greater(size_, file_size)) return;
  checksum_ = read_checksum();
  if (checksum_.get_value() != expected_checksum) return;
  is_corrupt_ = false;
  checkpoint_state_ = std::move(state);
}

PartialFile::Checksum PartialFile::read_checksum() const {
  Checksum checksum;
  std::string buffer(checksum_block_size, '\0');
  for (std::uint64_t offset = header_size_; offset < size_;) {
    const ssize_t byte_count = pread(descriptor_, buffer.data(),
                                     std::min<std::uint64_t>(checksum_block_size, size_ - offset),
                                     static_cast<off_t>(offset));
    if (byte_count < 0 && errno == EINTR) continue;
    if (byte_count < 0) fail_with_errno("cannot read " + partial_path_.string());
    if (byte_count == 0) break;
    checksum.update(std::string_view(buffer).substr(0, byte_count));
    offset += byte_count;
  }
  return checksum;
}

void PartialFile::verify_checksum() {
  if (read_checksum().get_value() == checksum_.get_value()) return;
  discard();
  fail<Error>("{} was corrupted while the job ran; run the command again", partial_path_.string());
}

void PartialFile::restart(std::string_view header) {
  checkpoint_state_.reset();
  is_corrupt_ = false;
  unlink(record_path_.c_str());
  checksum_ = {};
  size_ = header_size_ = header.size();
  resume();
  rewrite_header(header);
}

void PartialFile::resume() {
  if (ftruncate(descriptor_, static_cast<off_t>(size_)) != 0) {
    fail_with_errno("cannot write " + path_.string());
  }
}

void PartialFile::append(std::string_view bytes) {
  write_at(size_, bytes);
  checksum_.update(bytes);
  size_ += bytes.size();
}

void PartialFile::rewrite_header(std::string_view header) { write_at(0, header); }

void PartialFile::write_at(std::uint64_t offset, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t byte_count =
        pwrite(descriptor_, bytes.data(), bytes.size(), static_cast<off_t>(offset));
    if (byte_count < 0 && errno == EINTR) continue;
    if (byte_count < 0) fail_with_errno("cannot write " + path_.string());
    bytes.remove_prefix(byte_count);
    offset += byte_count;
  }
}

void PartialFile::save_checkpoint(std::string state) {
  sync();
  AtomicFile record(record_path_);
  const std::string line =
      fmt::format("{} {} {} {}", size_, header_size_, checksum_.get_value(), state);
  record.write(fmt::format("{}\n{}\n", line, compute_digest(line)));
  record.commit();
  checkpoint_state_ = std::move(state);
}

void PartialFile::commit() {
  sync();
  if (std::rename(partial_path_.c_str(), path_.c_str()) != 0) {
    fail_with_errno("cannot write " + path_.string());
  }
  is_committed_ = true;
}

void PartialFile::discard() { checkpoint_state_.reset(); }

void PartialFile::sync() const {
  if (fsync(descriptor_) != 0) fail_with_errno("cannot write " + path_.string());
}

}  // namespace forevec
