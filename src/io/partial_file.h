#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

namespace forevec {

// An output written to PATH.partial and renamed to PATH on commit. Unlike an AtomicFile it survives
// a failed or killed job: PATH.resume records the valid length, its checksum and the job's
// checkpoint state.
class PartialFile {
 public:
  // Throws unless `path` is writable. Leaves no file behind.
  static void check_writable(const std::filesystem::path& path);

  // Locks the path against other jobs. Call `restart` or `resume` next.
  explicit PartialFile(const std::filesystem::path& path);
  PartialFile(const PartialFile&) = delete;
  PartialFile& operator=(const PartialFile&) = delete;
  ~PartialFile();

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }
  [[nodiscard]] const std::filesystem::path& partial_path() const { return partial_path_; }

  // The state from the last `save_checkpoint`, by this job or an interrupted one.
  [[nodiscard]] const std::optional<std::string>& checkpoint_state() const {
    return checkpoint_state_;
  }

  // True if an interrupted job's record or data fails its checksum. `checkpoint_state` is then
  // empty.
  [[nodiscard]] bool is_corrupt() const { return is_corrupt_; }

  // `header` is excluded from the checksum, so that `rewrite_header` cannot invalidate a
  // checkpoint.
  void restart(std::string_view header = "");
  void resume();  // Truncates the file to the last checkpoint.

  void append(std::string_view bytes);
  void rewrite_header(std::string_view header);  // The size must not change.

  // Rereads the file and throws if its checksum differs from that of the appended bytes.
  void verify_checksum();

  // Syncs the file and durably records its size, checksum and `state`.
  void save_checkpoint(std::string state);

  void commit();   // Renames the file to `path`.
  void discard();  // Makes the destructor delete the file, as if it had no checkpoint.

 private:
  // A digest of a byte stream that does not depend on how the stream is divided into appends.
  class Checksum {
   public:
    void update(std::string_view bytes);
    [[nodiscard]] std::string get_value() const;

   private:
    std::string block_;  // The digest of the full blocks, and then the bytes after them.
  };

  void load_record();
  [[nodiscard]] Checksum read_checksum() const;
  void write_at(std::uint64_t offset, std::string_view bytes);
  void sync() const;

  std::filesystem::path path_;
  std::filesystem::path partial_path_;
  std::filesystem::path record_path_;
  int descriptor_;
  std::uint64_t size_ = 0;
  std::uint64_t header_size_ = 0;
  Checksum checksum_;
  std::optional<std::string> checkpoint_state_;
  bool is_corrupt_ = false;
  bool is_committed_ = false;
};

}  // namespace forevec
