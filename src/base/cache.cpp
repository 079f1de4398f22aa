#include "base/cache.h"

#include <algorithm>
#include <charconv>
#include <string>
#include <utility>
#include <vector>

#include "base/digest.h"
#include "base/fail.h"
#include "base/file.h"
#include "base/system.h"

namespace forevec {
namespace fs = std::filesystem;
namespace {

constexpr std::string_view entry_extension = ".forevec-cache";

// Entries may hold vectors of the user's texts, and other users may be able to read the directory.
constexpr fs::perms entry_permissions = fs::perms::owner_read | fs::perms::owner_write;

fs::path get_default_cache_directory() {
  if (const auto directory = get_environment_path("FOREVEC_CACHE")) return *directory;
  if (const auto directory = get_environment_path("XDG_CACHE_HOME")) return *directory / "forevec";
  if (const auto directory = get_environment_variable("HOME"))
    return fs::path(*directory) / ".cache/forevec";
  return {};
}

std::uint64_t get_default_size_limit() {
  const std::string text = get_environment_variable("FOREVEC_CACHE_GB").value_or("20");
  std::uint32_t gigabytes = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), gigabytes);
  if (error != std::errc() || end != text.data() + text.size()) {
    fail("FOREVEC_CACHE_GB is \"{}\", but must be an integer number of gigabytes", text);
  }
  return gigabytes * std::uint64_t{1'000'000'000};
}

// Returns the checksum stored after an entry's bytes. It includes `key`, so a misnamed file is a
// cache miss.
std::string compute_entry_checksum(std::string_view key, std::span<const std::byte> bytes) {
  return compute_digest(std::string(key) + compute_digest(bytes));
}

}  // namespace

Cache::Cache() : Cache(get_default_cache_directory(), get_default_size_limit()) {}

Cache::Cache(fs::path directory, std::uint64_t size_limit)
    : directory_(std::move(directory)), size_limit_(size_limit) {}

std::optional<SharedBytes> Cache::find(std::string_view key) const {
  if (directory_.empty()) return std::nullopt;
  try {
    const File file(get_entry_path(key));
    if (file.size() < digest_size) return std::nullopt;
    const auto mapping = file.map();
    const std::span bytes(mapping.get(), file.size() - digest_size);
    const std::string_view stored_checksum(
        reinterpret_cast<const char*>(bytes.data() + bytes.size()), digest_size);
    if (stored_checksum != compute_entry_checksum(key, bytes)) return std::nullopt;

    std::error_code ignored_error;
    fs::last_write_time(file.path(), fs::file_time_type::clock::now(), ignored_error);
    return SharedBytes{mapping, bytes};
  } catch (const Error&) {
    return std::nullopt;
  }
}

void Cache::store(std::string_view key, std::span<const std::byte> bytes) const {
  write_entry(key, bytes, bytes.size() + digest_size);
}

void Cache::store_amortized(std::string_view key, std::span<const std::byte> bytes) {
  const std::uint64_t size = bytes.size() + digest_size;
  const bool is_reserved = size <= reserved_bytes_;
  if (!is_reserved) reserved_bytes_ = std::max(size, size_limit_ / 64);
  write_entry(key, bytes, is_reserved ? 0 : reserved_bytes_);
  reserved_bytes_ -= size;
}

void Cache::write_entry(std::string_view key, std::span<const std::byte> bytes,
                        std::uint64_t required_bytes) const {
  if (directory_.empty() || required_bytes > size_limit_) return;
  try {
    if (fs::create_directories(directory_)) fs::permissions(directory_, fs::perms::owner_all);
    if (required_bytes > 0) evict_entries(required_bytes);
    AtomicFile file(get_entry_path(key), static_cast<int>(entry_permissions));
    file.write(bytes);
    file.write(compute_entry_checksum(key, bytes));
    file.commit();
  } catch (const std::runtime_error&) {
    return;  // Ignore a read-only or full disk: the only cost is a cache miss in the next run.
  }
}

fs::path Cache::get_entry_path(std::string_view key) const {
  return directory_ / compute_digest(key).append(entry_extension);
}

void Cache::evict_entries(std::uint64_t required_bytes) const {
  struct Entry {
    fs::file_time_type last_use_time;
    std::uint64_t size;
    fs::path path;
  };
  std::vector<Entry> entries;
  for (const auto& file : fs::directory_iterator(directory_)) {
    // Skip unrelated files in the directory. Temporary files left by killed processes match, and
    // are evicted like entries.
    if (file.path().filename().string().find(entry_extension) != digest_size) continue;
    std::error_code error;
    // Version 0.1.0 wrote entries that other users could read.
    if (const fs::file_status status = file.symlink_status(error);
        fs::is_regular_file(status) && status.permissions() != entry_permissions) {
      fs::permissions(file, entry_permissions, error);
    }
    Entry entry{file.last_write_time(error), file.file_size(error), file.path()};
    if (!error) entries.push_back(std::move(entry));
  }
  std::ranges::sort(entries, std::greater(), &Entry::last_use_time);
  for (const Entry& entry : entries) {
    required_bytes += entry.size;
    if (required_bytes > size_limit_) fs::remove(entry.path);
  }
}

}  // namespace forevec
