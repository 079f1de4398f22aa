#include "search/file_matcher.h"

#include <map>
#include <utility>

#include "ffi/table.h"

namespace forevec::search {

namespace fs = std::filesystem;

namespace {

// A path that cannot be examined may still exist.
bool is_missing(const fs::path& path) {
  std::error_code ignored_error;
  return fs::status(path, ignored_error).type() == fs::file_type::not_found;
}

}  // namespace

FileMatcher::FileMatcher(Database& database, const fs::path& index_path)
    : database_(database), index_directory_(resolve_path(index_path).parent_path()) {
  std::map<std::string, std::vector<SourceRecord>> files;
  for (SourceRecord& source : read_sources(database)) {
    used_names_.insert(source.file_name);
    files[source.file_name].push_back(std::move(source));
  }
  for (auto& [name, sources] : files) unmatched_sources_.push_back(std::move(sources));
}

std::optional<fs::path> FileMatcher::find_deleted_path(
    const SourceRecord& source, std::span<const DirectoryRecord> directories) const {
  for (const fs::path& path : {source.path, index_directory_ / source.file_name}) {
    if (is_under_any(path, directories) && is_missing(path) && is_missing(source.path)) return path;
  }
  return std::nullopt;
}

std::vector<SourceRecord> FileMatcher::find_deleted_sources(
    std::span<const DirectoryRecord> directories) const {
  std::vector<SourceRecord> deleted_sources;
  for (const std::vector<SourceRecord>& sources : unmatched_sources_) {
    for (const SourceRecord& source : sources) {
      const std::optional<fs::path> path = find_deleted_path(source, directories);
      if (path) deleted_sources.emplace_back(source).path = *path;
    }
  }
  return deleted_sources;
}

void FileMatcher::match_files(std::span<InputFile> files,
                              std::span<const DirectoryRecord> directories) {
  const auto match_by = [&](const auto& get_input_key, const auto& get_stored_key) {
    std::multimap<std::string, std::vector<SourceRecord>*> candidates;
    for (std::vector<SourceRecord>& sources : unmatched_sources_) {
      if (!sources.empty()) candidates.emplace(get_stored_key(sources.front()), &sources);
    }
    for (InputFile& file : files) {
      if (!file.stored_sources.empty()) continue;
      if (const auto match = candidates.extract(get_input_key(file))) {
        file.stored_sources = std::exchange(*match.mapped(), {});
      }
    }
  };
  match_by([](const InputFile& file) { return file.path.native(); },
           [](const SourceRecord& source) { return source.path.native(); });
  match_by([&](const InputFile& file) { return make_source_name(file.path, index_directory_); },
           [](const SourceRecord& source) { return source.file_name; });
  match_by([](const InputFile& file) { return file.digest; },
           [&](const SourceRecord& source) {
             const bool is_deleted =
                 find_deleted_path(source, directories) ||
                 (is_missing(source.path) && is_missing(index_directory_ / source.file_name));
             return is_deleted ? source.file_digest : std::string();
           });
  for (InputFile& file : files) file.name = choose_name(file);
}

// A name that the index has is never given to another file, so renames cannot collide.
std::string FileMatcher::choose_name(const InputFile& file) {
  std::string name = make_source_name(file.path, index_directory_);
  if (!file.stored_sources.empty()) {
    const bool is_free = !database_.select_integer("SELECT 1 FROM rows WHERE source = ?", name) &&
                         used_names_.insert(name).second;
    return is_free ? name : file.stored_sources.front().file_name;
  }
  if (used_names_.contains(name)) name = repair_utf8(file.path.native());
  while (!used_names_.insert(name).second) name += '~';  // Paths that differ in invalid UTF-8.
  return name;
}

}  // namespace forevec::search
