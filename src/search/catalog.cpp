#include "search/catalog.h"

#include <algorithm>

#include "ffi/table.h"
#include "search/format.h"

namespace forevec::search {

namespace fs = std::filesystem;

fs::path resolve_path(const fs::path& path) {
  return fs::weakly_canonical(fs::absolute(path).parent_path()) / path.filename();
}

bool is_under(const fs::path& path, const fs::path& directory) {
  // Both are resolved, so comparing bytes is exact, and far faster than comparing components.
  const std::string& name = path.native();
  const std::string& prefix = directory.native();
  return name.starts_with(prefix) &&
         (name.size() == prefix.size() || prefix.ends_with('/') || name[prefix.size()] == '/');
}

bool is_under_any(const fs::path& path, std::span<const DirectoryRecord> directories) {
  return std::ranges::any_of(directories, [&](const DirectoryRecord& directory) {
    return is_under(path, directory.path);
  });
}

std::string make_source_name(const fs::path& path, const fs::path& index_directory) {
  return repair_utf8(
      (is_under(path, index_directory) ? path.lexically_relative(index_directory) : path).native());
}

std::vector<SourceRecord> read_sources(Database& database) {
  const Transaction read_transaction(database, Transaction::Kind::read);
  const bool has_settings = has_optional_tables(database);
  std::vector<SourceRecord> sources;
  for (Statement files = database.select("SELECT source, path FROM files"); files.step();) {
    SourceRecord& source =
        sources.emplace_back(files.get_text(0), files.get_text(0), files.get_text(1));
    // A document's single row has the source name as its id.
    if (const auto is_document =
            database.select_integer("SELECT id = source FROM rows WHERE source = ?", source.name)) {
      source.is_document = *is_document != 0;
    }
    if (!has_settings) continue;
    Statement settings = database.select(
        "SELECT file, digest, options, last_row_id, sheet FROM source_settings WHERE source = ?",
        source.name);
    if (!settings.step()) continue;
    source.file_name = settings.get_text(0);
    source.file_digest = settings.get_text(1);
    source.options = parse_options(settings.get_text(2), database.name());
    source.last_row_id = settings.get_integer(3);
    source.sheet = settings.get_text(4);
    if (!source.name.starts_with(source.file_name)) database.throw_corruption_error();
  }
  return sources;
}

ReaderOptions read_directory_options(Database& database, const DirectoryRecord& directory) {
  if (!has_optional_tables(database)) return {};
  Statement statement = database.select(R"sql(
      SELECT options, path = CAST(? AS BLOB) AS has_path FROM directories
      WHERE has_path OR name = ? ORDER BY has_path DESC)sql",
                                        directory.path.native(), directory.name);
  return statement.step() ? parse_options(statement.get_text(0), database.name()) : ReaderOptions();
}

std::vector<std::string> find_file_sources(Database& database, const fs::path& index_path,
                                           const fs::path& file) {
  const fs::path path = resolve_path(file);
  const std::string file_name = make_source_name(path, resolve_path(index_path).parent_path());
  std::vector<std::string> path_matches;
  std::vector<std::string> name_matches;
  for (const SourceRecord& source : read_sources(database)) {
    if (source.path == path) path_matches.push_back(source.name);
    if (source.file_name == file_name) name_matches.push_back(source.name);
  }
  return path_matches.empty() ? name_matches : path_matches;
}

std::vector<std::string> find_source_names(Database& database, const fs::path& index_path,
                                           const std::string& name_or_path) {
  if (database.select_integer(R"sql(SELECT 1 FROM rows WHERE source = ?1
                             UNION ALL SELECT 1 FROM files WHERE source = ?1)sql",
                              name_or_path)) {
    return {name_or_path};
  }
  if (name_or_path.empty()) return {};
  return find_file_sources(database, index_path, name_or_path);
}

void save_source(Database& database, const SourceRecord& source) {
  database.run("REPLACE INTO files VALUES (?, CAST(? AS BLOB))", source.name, source.path.native());
  database.run("REPLACE INTO source_settings VALUES (?, ?, ?, ?, ?, ?)", source.name,
               source.file_name, source.file_digest, serialize_options(source.options),
               source.last_row_id, source.sheet);
}

void save_directory(Database& database, const DirectoryRecord& directory) {
  database.run("REPLACE INTO directories VALUES (?, CAST(? AS BLOB), ?)", directory.name,
               directory.path.native(), serialize_options(directory.options));
}

void rename_source(Database& database, const std::string& old_name, const std::string& new_name) {
  database.run("UPDATE rows SET source = ?2, id = iif(id = ?1, ?2, id) WHERE source = ?1", old_name,
               new_name);
  database.run("UPDATE OR REPLACE repeated_columns SET source = ?2 WHERE source = ?1", old_name,
               new_name);
  delete_source(database, old_name);
}

void delete_source(Database& database, const std::string& name) {
  database.run("DELETE FROM files WHERE source = ?", name);
  database.run("DELETE FROM source_settings WHERE source = ?", name);
  database.run("DELETE FROM repeated_columns WHERE source = ?", name);
}

}  // namespace forevec::search
