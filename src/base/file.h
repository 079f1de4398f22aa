#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <string_view>

namespace forevec {

// An open regular file. Reads are thread-safe.
class File {
 public:
  explicit File(std::filesystem::path path);
  File(const File&) = delete;
  File& operator=(const File&) = delete;
  ~File();

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }
  [[nodiscard]] int descriptor() const { return descriptor_; }
  [[nodiscard]] std::uint64_t size() const { return size_; }

  // Fills `bytes`, or throws if the file ends first.
  void read(std::uint64_t offset, std::span<std::byte> bytes) const;

  // Memory-maps the entire file. The mapping remains valid after this object is destroyed or the
  // file is removed.
  [[nodiscard]] std::shared_ptr<const std::byte> map() const;

 private:
  std::filesystem::path path_;
  int descriptor_;
  std::uint64_t size_ = 0;
};

// Reads the entire file. Throws without reading if it has more than `max_size` bytes.
std::string read_file(const std::filesystem::path& path, std::uint64_t max_size);

// Returns a unique sibling of `path`, for a temporary file or directory that is later renamed to
// `path`.
std::filesystem::path make_temporary_path(const std::filesystem::path& path);

// Writes to a temporary file, which `commit` atomically renames to `path`.
class AtomicFile {
 public:
  // `mode` is the argument of open(2), so the umask applies.
  explicit AtomicFile(std::filesystem::path path, int mode = 0666);
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;
  ~AtomicFile();

  void write(std::span<const std::byte> bytes);
  void write(std::string_view text) { write(std::as_bytes(std::span(text))); }
  void commit();

 private:
  std::filesystem::path path_;
  std::filesystem::path temporary_path_;
  int descriptor_;
};

}  // namespace forevec
