#include "base/verified_file.h"

#include <fmt/format.h>
#include <sys/stat.h>

#include <chrono>
#include <functional>
#include <utility>

#include "base/cache.h"
#include "base/digest.h"
#include "base/fail.h"

namespace forevec {
namespace {

constexpr std::uint64_t min_cached_size = std::uint64_t{16} << 20;

// Some file systems have one-second timestamps, so a second write within this interval may leave
// the change time unchanged.
constexpr std::chrono::seconds min_cached_age(3);

std::int64_t to_nanoseconds(const timespec& time) {
  return (time.tv_sec * std::int64_t{1'000'000'000}) + time.tv_nsec;
}

}  // namespace

VerifiedFile::VerifiedFile(std::filesystem::path path)
    : file_(std::move(path)), status_(read_status()) {}

VerifiedFile::Status VerifiedFile::read_status() const {
  struct stat status{};
  if (fstat(file_.descriptor(), &status) != 0) fail_with_errno("cannot read " + path().string());
#ifdef __APPLE__
  const timespec modification_time = status.st_mtimespec, change_time = status.st_ctimespec;
#else
  const timespec modification_time = status.st_mtim, change_time = status.st_ctim;
#endif
  return {status.st_ino, static_cast<std::uint64_t>(status.st_size), status.st_nlink,
          to_nanoseconds(modification_time), to_nanoseconds(change_time)};
}

VerifiedFile::Status VerifiedFile::get_verified_status() const {
  const std::scoped_lock lock(mutex_);
  return status_;
}

// touch, chmod, link and unlink also update the change time. Without a digest to compare, only link
// and unlink can be distinguished from a write.
bool VerifiedFile::has_same_content(const Status& current_status) const {
  if (current_status.size != size()) return false;
  if (digest_) return compute_digest(size(), std::bind_front(&File::read, &file_)) == *digest_;
  return current_status.modification_time == status_.modification_time &&
         current_status.link_count != status_.link_count;
}

bool VerifiedFile::verify_status(const Status& expected) const {
  const Status observed_status = read_status();
  const std::scoped_lock lock(mutex_);
  if (!is_overwritten_ && observed_status != status_) {
    // `observed_status` may predate another thread's update.
    const Status current_status = read_status();
    is_overwritten_ = current_status != status_ && !has_same_content(current_status);
    status_ = current_status;
  }
  if (is_overwritten_) {
    fail<Error>("{} was overwritten while in use; load the model again to use the new file",
                path().string());
  }
  return observed_status == expected;
}

// A write updates the status before the content, so the status is compared after the read.
void VerifiedFile::read(std::uint64_t offset, std::span<std::byte> bytes) const {
  for (bool is_valid = false; !is_valid;) {
    const Status previous_status = get_verified_status();
    try {
      file_.read(offset, bytes);
    } catch (const Error&) {
      if (verify_status(previous_status)) throw;
      continue;
    }
    is_valid = verify_status(previous_status);
  }
}

std::string VerifiedFile::get_digest() const {
  std::unique_lock lock(mutex_);
  if (digest_) return *digest_;
  const Status status = status_;
  lock.unlock();

  const auto age = std::chrono::system_clock::now().time_since_epoch() -
                   std::chrono::nanoseconds(status.change_time);
  const Cache cache = size() >= min_cached_size && age >= min_cached_age ? Cache() : Cache({}, 0);
  const std::string key =
      fmt::format("digest of {} {} {} {} {}", std::filesystem::absolute(path()).string(),
                  status.inode, status.size, status.modification_time, status.change_time);
  std::string digest;
  if (const auto entry = cache.find(key)) {
    digest.assign(reinterpret_cast<const char*>(entry->bytes.data()), entry->bytes.size());
  } else {
    digest = compute_digest(size(), std::bind_front(&VerifiedFile::read, this));
    cache.store(key, std::as_bytes(std::span(digest)));
  }
  lock.lock();
  return digest_.emplace(std::move(digest));
}

}  // namespace forevec
