#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string_view>

namespace forevec {

// A byte span and the owner of its storage.
struct SharedBytes {
  std::shared_ptr<const void> owner;
  std::span<const std::byte> bytes;
};

// Size-limited LRU disk cache of recomputable results. It never throws: a corrupt or unwritable
// entry is a cache miss. Safe to share between processes.
class Cache {
 public:
  // Reads its directory and size limit from FOREVEC_CACHE, XDG_CACHE_HOME and FOREVEC_CACHE_GB.
  Cache();
  Cache(std::filesystem::path directory, std::uint64_t size_limit);

  [[nodiscard]] const std::filesystem::path& directory() const { return directory_; }
  [[nodiscard]] std::uint64_t size_limit() const { return size_limit_; }

  // Returns the entry for `key`, checksum-verified and memory-mapped at a page boundary.
  [[nodiscard]] std::optional<SharedBytes> find(std::string_view key) const;

  // Adds an entry and evicts the least recently used entries to stay within `size_limit`.
  void store(std::string_view key, std::span<const std::byte> bytes) const;

  // Like `store`, for many small entries. Eviction scans the directory, so each scan reserves 1/64
  // of `size_limit` for the following calls on this object.
  void store_amortized(std::string_view key, std::span<const std::byte> bytes);

 private:
  // Does not scan the directory if `required_bytes` is 0.
  void write_entry(std::string_view key, std::span<const std::byte> bytes,
                   std::uint64_t required_bytes) const;
  [[nodiscard]] std::filesystem::path get_entry_path(std::string_view key) const;
  void evict_entries(std::uint64_t required_bytes) const;

  std::filesystem::path directory_;
  std::uint64_t size_limit_;
  std::uint64_t reserved_bytes_ = 0;
};

}  // namespace forevec
