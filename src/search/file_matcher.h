#pragma once

#include <filesystem>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "search/catalog.h"

namespace forevec::search {

// A regular file that a run reads.
struct InputFile {
  std::filesystem::path path;  // Resolved.
  std::string digest;
  std::string name;                          // Its name in the index after the run.
  std::vector<SourceRecord> stored_sources;  // Several for a workbook's sheets.
};

// Matches input files to indexed files, even if the files or the index have moved.
class FileMatcher {
 public:
  FileMatcher(Database& database, const std::filesystem::path& index_path);

  [[nodiscard]] const std::filesystem::path& get_index_directory() const {
    return index_directory_;
  }

  // Returns the unmatched sources whose files were deleted from `directories`. Each `path` is under
  // one of them.
  [[nodiscard]] std::vector<SourceRecord> find_deleted_sources(
      std::span<const DirectoryRecord> directories) const;

  // Fills `name` and `stored_sources`. A file matches by its path, else by its name relative to the
  // index, else by the digest of a file that no longer exists.
  void match_files(std::span<InputFile> files, std::span<const DirectoryRecord> directories);

 private:
  [[nodiscard]] std::optional<std::filesystem::path> find_deleted_path(
      const SourceRecord& source, std::span<const DirectoryRecord> directories) const;
  std::string choose_name(const InputFile& file);

  Database& database_;
  std::filesystem::path index_directory_;
  std::vector<std::vector<SourceRecord>> unmatched_sources_;  // By file; emptied once matched.
  std::set<std::string> used_names_;
};

}  // namespace forevec::search
