#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace forevec {

// Shell patterns that select files. One without a slash matches the name of a file or directory at
// any depth. One with a slash matches from the input directory, and "**" spans directories.
struct Globs {
  std::vector<std::string> include;  // Empty: all files.
  std::vector<std::string> exclude;  // Takes precedence over `include`.

  // `path` is relative to `directory`. A pattern that matches a directory matches all its
  // descendants.
  [[nodiscard]] bool includes(const std::filesystem::path& directory,
                              const std::filesystem::path& path) const;
  [[nodiscard]] bool excludes(const std::filesystem::path& directory,
                              const std::filesystem::path& path) const;
};

}  // namespace forevec
