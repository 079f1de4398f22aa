#include "search/path_filter.h"

#include <algorithm>
#include <filesystem>
#include <vector>

#include "base/fail.h"
#include "io/globs.h"
#include "search/format.h"

namespace forevec::search {
namespace {

// The time to match grows exponentially with their number.
constexpr int max_recursive_wildcards = 4;
// Every source is matched against every component.
constexpr std::size_t max_glob_bytes = 512;

void check_glob(const std::string& glob) {
  if (glob.size() > max_glob_bytes) {
    fail("--path has {} bytes, but the limit is {}", glob.size(), max_glob_bytes);
  }
  const std::filesystem::path path = glob;
  if (glob.empty()) fail("--path needs a glob, such as \"guides/**\"");
  if (std::ranges::count(path, std::filesystem::path("**")) > max_recursive_wildcards) {
    fail("--path {:?} has more than {} \"**\" components", glob, max_recursive_wildcards);
  }
}

std::vector<std::string> list_directory_prefixes(Database& database) {
  std::vector<std::string> prefixes{""};
  if (!has_optional_tables(database)) return prefixes;
  for (Statement names = database.select("SELECT name FROM directories"); names.step();) {
    prefixes.push_back(names.get_text(0) + '/');
  }
  return prefixes;
}

}  // namespace

void filter_paths(Database& database, std::span<const std::string> globs,
                  std::optional<RowMask>& mask) {
  if (globs.empty()) return;
  std::ranges::for_each(globs, check_glob);
  const Globs patterns{{globs.begin(), globs.end()}};
  const std::vector<std::string> prefixes = list_directory_prefixes(database);
  const auto matches_name = [&](const std::string& name) {
    return std::ranges::any_of(prefixes, [&](const std::string& prefix) {
      return name.starts_with(prefix) && patterns.includes({}, name.substr(prefix.size()));
    });
  };

  RowMask selected = make_row_mask(database, false);
  for (const std::string& name : database.list_distinct_values("rows", "source")) {
    const std::size_t sheet_offset = name.rfind(sheet_separator);
    if (!matches_name(name) &&
        (sheet_offset == std::string::npos || !matches_name(name.substr(0, sheet_offset)))) {
      continue;
    }
    Statement rows = database.select("SELECT number FROM rows WHERE source = ?", name);
    while (rows.step()) selected.at(rows.get_integer(0)) = 1;
  }
  intersect_masks(mask, std::move(selected));
}

}  // namespace forevec::search
