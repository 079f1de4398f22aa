#include "io/globs.h"

#include <fnmatch.h>

#include <algorithm>
#include <span>

namespace forevec {
namespace {

namespace fs = std::filesystem;
using PathComponents = std::span<const std::string>;

std::vector<std::string> split_path(const fs::path& path) {
  std::vector<std::string> components;
  for (const fs::path& component : path) {
    if (!component.empty() && component != ".") components.push_back(component);
  }
  return components;
}

// A name with brackets also matches itself, so that the name in an error works as a pattern.
bool matches_name(const std::string& pattern, const std::string& name) {
  return pattern == name || fnmatch(pattern.c_str(), name.c_str(), 0) == 0;
}

// Whether `pattern` matches `path` or one of its ancestors.
bool matches_prefix(PathComponents pattern, PathComponents path) {
  if (pattern.empty()) return true;
  if (path.empty()) return false;
  if (pattern[0] == "**") {
    return matches_prefix(pattern.subspan(1), path) || matches_prefix(pattern, path.subspan(1));
  }
  return matches_name(pattern[0], path[0]) && matches_prefix(pattern.subspan(1), path.subspan(1));
}

bool matches_any_pattern(PathComponents patterns, const fs::path& directory, const fs::path& path) {
  return std::ranges::any_of(patterns, [&](const std::string& pattern) {
    std::vector<std::string> components = split_path(pattern);
    if (components.empty()) return false;
    if (components.size() > 1) {
      // Errors print a path with its directory, so a pattern may start with that too.
      return matches_prefix(components, split_path(path)) ||
             (std::ranges::starts_with(components, split_path(directory)) &&
              matches_prefix(components, split_path(directory / path)));
    }
    components.insert(components.begin(), "**");
    return matches_prefix(components, split_path(path));
  });
}

}  // namespace

bool Globs::includes(const fs::path& directory, const fs::path& path) const {
  return include.empty() || matches_any_pattern(include, directory, path);
}

bool Globs::excludes(const fs::path& directory, const fs::path& path) const {
  return matches_any_pattern(exclude, directory, path);
}

}  // namespace forevec
