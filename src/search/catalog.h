#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "search/database.h"
#include "search/reader_options.h"

// Stored metadata of the files and directories in an index.
namespace forevec::search {

// A file, or one sheet of a workbook. Other sources have only a name.
struct SourceRecord {
  std::string name;
  std::string file_name;       // `name` without the sheet.
  std::filesystem::path path;  // Where the file was last read.
  std::string file_digest;     // Identifies the file after a move. May be empty.
  std::string sheet;           // The sheet that was read, even if not in `options`.
  ReaderOptions options;
  std::int64_t last_row_id = 0;     // Generated ids up to this value are not reused.
  std::optional<bool> is_document;  // Unknown for a source without rows.
};

struct DirectoryRecord {
  std::string name;
  std::filesystem::path path;
  ReaderOptions options;
};

// Returns the absolute path with symlinks resolved in its parent directories.
std::filesystem::path resolve_path(const std::filesystem::path& path);

bool is_under(const std::filesystem::path& path, const std::filesystem::path& directory);

bool is_under_any(const std::filesystem::path& path, std::span<const DirectoryRecord> directories);

// Returns the source name for a resolved `path`: relative if it is under `index_directory`, so that
// both can move together, else absolute.
std::string make_source_name(const std::filesystem::path& path,
                             const std::filesystem::path& index_directory);

std::vector<SourceRecord> read_sources(Database& database);

// Returns the stored options of `directory`, matched by path or else by name.
ReaderOptions read_directory_options(Database& database, const DirectoryRecord& directory);

// The names of the sources that were read from a file: several for the sheets of a workbook.
std::vector<std::string> find_file_sources(Database& database,
                                           const std::filesystem::path& index_path,
                                           const std::filesystem::path& file);

// Returns `name_or_path` if it is a source name, else the sources of the file at that path.
std::vector<std::string> find_source_names(Database& database,
                                           const std::filesystem::path& index_path,
                                           const std::string& name_or_path);

// These require an open IndexWriter.
void save_source(Database& database, const SourceRecord& source);
void save_directory(Database& database, const DirectoryRecord& directory);
void rename_source(Database& database, const std::string& old_name, const std::string& new_name);
void delete_source(Database& database, const std::string& name);  // Keeps the source's rows.

}  // namespace forevec::search
