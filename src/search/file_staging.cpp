#include "search/file_staging.h"

#include <algorithm>
#include <array>
#include <functional>
#include <map>
#include <ranges>
#include <set>
#include <utility>

#include "base/fail.h"
#include "base/verified_file.h"
#include "io/sources.h"
#include "io/texts.h"
#include "recipe/enum_names.h"
#include "search/file_matcher.h"
#include "search/format.h"

namespace forevec::search {
namespace {

namespace fs = std::filesystem;
using Kind = InputSource::Kind;

std::optional<Format> parse_format(const ReaderOptions& options) {
  return options.format.transform(
      [](const std::string& name) { return parse_enum<Format>("format", name); });
}

DocumentFormat get_document_format(const fs::path& path) {
  if (is_markdown(path)) return DocumentFormat::markdown;
  return is_html(path) ? DocumentFormat::html : DocumentFormat::text;
}

bool is_export(const Source& source) {
  if (source.format != Format::parquet) return false;
  const Table table(source, {}, "passage");
  return std::ranges::all_of(std::array{"instruction", "passage", "embedding", "columns"},
                             [&](const char* name) { return has_column(table, name); });
}

// Makes column names unique as pandas does: "Labels", "Labels.1", "Labels.2".
class UniqueColumnNames {
 public:
  // `headers` may have grown since the last call.
  void update(const std::vector<std::string>& headers, InputSource& source) {
    const auto new_headers = std::span(headers).subspan(names_.size());
    used_names_.insert_range(new_headers);
    for (const std::string& header : new_headers) {
      std::string& name = names_.emplace_back(header);
      if (assigned_names_.insert(name).second) continue;
      do {
        name = header + '.' + std::to_string(++suffixes_[header]);
      } while (!used_names_.insert(name).second);
      assigned_names_.insert(name);
      source.repeated_columns[name] = header;
    }
  }

  [[nodiscard]] const std::string& get_name(std::size_t column) const { return names_[column]; }

 private:
  std::vector<std::string> names_;
  std::set<std::string> used_names_;  // Headers and assigned names.
  std::set<std::string> assigned_names_;
  std::map<std::string, int> suffixes_;
};

// The path and directory through which a regular file was listed.
struct FileListing {
  fs::path path;                               // As passed by the user.
  std::optional<std::size_t> directory_index;  // Into `StagingTable::directories`.
};

class FileReader {
 public:
  FileReader(Database& database, const fs::path& index_path, const IndexFiles& request,
             const Progress& progress, StagingTable& staging_table)
      : database_(database),
        index_path_(index_path),
        request_(request),
        progress_(progress),
        staging_table_(staging_table),
        matcher_(database, index_path) {}

  void read_all() {
    std::vector<std::string> pipe_paths;
    for (const std::string& path : request_.paths) {
      if (path != "-" && fs::is_directory(path)) {
        list_directory(path);
      } else if (can_read_twice({path})) {
        list_file({path});
      } else if (!std::ranges::contains(pipe_paths, path)) {
        pipe_paths.push_back(path);
      }
    }
    if (!request_.pipe_source.empty() && pipe_paths.empty()) {
      fail("--source names the rows of a pipe or --text, but the input has only files");
    }
    input_count_ = pipe_paths.size() + files_.size();

    if (!pipe_paths.empty()) staging_table_.sources.push_back({Kind::pipe, {request_.pipe_source}});
    for (const std::string& path : pipe_paths) {
      staging_table_.sources.back().record.options = merge_options(request_, {});
      stage_rows(*find_source({path}, staging_table_.sources.back().record.options));
    }

    matcher_.match_files(files_, staging_table_.directories);
    for (const auto& [file, listing] : std::views::zip(files_, listings_)) read_file(file, listing);
    if (!request_.keep_missing) {
      for (const SourceRecord& source : matcher_.find_deleted_sources(staging_table_.directories)) {
        staging_table_.sources.push_back({Kind::deleted_file, {source.name}, source});
      }
    }
    if (staging_table_.sources.empty() && !files_.empty()) {
      fail("--include and --exclude select none of the input files");
    }
  }

 private:
  void list_directory(const std::string& path) {
    DirectoryRecord directory{.path = fs::canonical(path)};
    directory.name = make_source_name(directory.path, matcher_.get_index_directory());
    directory.options = merge_options(request_, read_directory_options(database_, directory));
    staging_table_.directories.push_back(directory);

    const auto list_sources = [&](bool allows_empty_directory) {
      return find_sources({path}, parse_format(directory.options), index_path_,
                          {.reads_markdown = true,
                           .globs = {directory.options.include, directory.options.exclude},
                           .allows_empty_directory = allows_empty_directory,
                           .reads_html = true});
    };
    // An empty directory is an input error, unless it had indexed files: then the plan reports
    // their removal.
    std::vector<Source> sources = list_sources(!request_.keep_missing);
    if (sources.empty() && matcher_.find_deleted_sources({&directory, 1}).empty()) {
      sources = list_sources(false);
    }
    for (const Source& source : sources) {
      if (!is_export(source)) list_file({source.path, staging_table_.directories.size() - 1});
    }
  }

  void list_file(const FileListing& listing) {
    fs::path path = resolve_path(listing.path);
    if (!listed_paths_.insert(path).second) return;
    files_.emplace_back(std::move(path), VerifiedFile(listing.path).get_digest());
    listings_.push_back(listing);
  }

  // Returns nullopt for an explicitly named file that the globs reject.
  [[nodiscard]] std::optional<Source> find_source(const FileListing& listing,
                                                  const ReaderOptions& options) const {
    SourceOptions source_options{.reads_markdown = true, .reads_html = true};
    if (!listing.directory_index) source_options.globs = {request_.include, request_.exclude};
    std::vector<Source> sources =
        find_sources({listing.path}, parse_format(options), index_path_, source_options);
    if (sources.empty()) return std::nullopt;
    sources[0].is_in_directory = listing.directory_index.has_value();
    sources[0].is_one_of_several = input_count_ > 1;
    return sources[0];
  }

  // Without `sheet`, every source that the index has from the file is read again.
  void read_file(const InputFile& file, const FileListing& listing) {
    std::vector<SourceRecord> unread_sources = file.stored_sources;
    const auto is_selected = [&](const SourceRecord& source) {
      return request_.sheet.empty() || !is_workbook(source) ||
             fold_column_name(source.sheet) == fold_column_name(request_.sheet);
    };
    const auto selected_sources =
        std::ranges::stable_partition(unread_sources, std::not_fn(is_selected));
    for (SourceRecord& stored_source : selected_sources) {
      if (file.stored_sources.size() > 1 && stored_source.options.sheet.empty())
        stored_source.options.sheet = stored_source.sheet;
      read_source(file, listing, stored_source, stored_source.options);
    }
    const bool is_new = selected_sources.empty();
    unread_sources.erase(selected_sources.begin(), selected_sources.end());

    if (is_new) {
      const ReaderOptions directory_options =
          listing.directory_index ? staging_table_.directories[*listing.directory_index].options
                                  : ReaderOptions();
      if (!read_source(file, listing, std::nullopt, directory_options)) return;
      // Earlier releases did not record the sheet, so it is identified by its rows.
      const auto unknown_sheet = std::ranges::find(unread_sources, "", &SourceRecord::sheet);
      if (unknown_sheet != unread_sources.end() && has_all_rows_of(*unknown_sheet)) {
        InputSource& source = staging_table_.sources.back();
        source.record.name = get_new_name(file, *unknown_sheet);
        source.stored_record = *unknown_sheet;
        unread_sources.erase(unknown_sheet);
      }
    }
    for (const SourceRecord& stored_source : unread_sources) {
      staging_table_.sources.push_back(
          {Kind::unread_sheet, make_record(file, stored_source), stored_source});
    }
  }

  static bool is_workbook(const SourceRecord& source) {
    return parse_format(source.options).or_else([&] { return detect_format(source.path); }) ==
           Format::xlsx;
  }

  static std::string get_new_name(const InputFile& file, const SourceRecord& stored_source) {
    return file.name + stored_source.name.substr(stored_source.file_name.size());
  }

  static SourceRecord make_record(const InputFile& file, SourceRecord record) {
    record.name = get_new_name(file, record);
    record.file_name = file.name;
    record.path = file.path;
    record.file_digest = file.digest;
    return record;
  }

  // Appends a source to `staging_table_`. Returns false if the globs reject the file.
  bool read_source(const InputFile& file, const FileListing& listing,
                   const std::optional<SourceRecord>& stored_source,
                   const ReaderOptions& stored_options) {
    SourceRecord record = make_record(file, stored_source.value_or(SourceRecord()));
    record.options = merge_options(request_, stored_options);
    record.options.include = record.options.exclude = {};
    // The sheet identifies the source.
    if (stored_source && request_.sheet.empty()) record.options.sheet = stored_options.sheet;

    std::optional<Source> source = find_source(listing, record.options);
    if (!source) return false;
    if (source->format != Format::xlsx) record.options.sheet.clear();
    // A text file is a document if it was listed through a directory. The choice persists across
    // runs.
    if (!record.options.format && source->format == Format::lines) {
      const bool is_document_by_default = source->is_document || source->is_in_directory;
      source->is_document = request_.reset_options
                                ? is_document_by_default
                                : record.is_document.value_or(is_document_by_default);
    }
    record.sheet = record.options.sheet;
    staging_table_.sources.push_back({Kind::file, std::move(record), stored_source});
    SourceRecord& staged_record = staging_table_.sources.back().record;
    try {
      stage_rows(*source);
    } catch (const InputError& error) {
      ReaderOptions explicit_options = merge_options(request_, {});
      explicit_options.include = explicit_options.exclude = {};
      explicit_options.sheet = staged_record.options.sheet;
      if (explicit_options == staged_record.options) throw;
      fail(
          "{}. It was read with the options that the index remembers, {}: pass other values, or "
          "--reset-options",
          error.what(), serialize_options(staged_record.options));
    }
    if (!stored_source && !staged_record.options.sheet.empty())
      staged_record.name += sheet_separator + staged_record.sheet;
    return true;
  }

  // Stages the rows of the last source in `staging_table_`.
  void stage_rows(const Source& source) {
    InputSource& target = staging_table_.sources.back();
    const ReaderOptions& options = target.record.options;
    const TextInput input{.sources = {source},
                          .table = {options.encoding.value_or(TableOptions().encoding),
                                    options.sheet, options.no_header.value_or(false)},
                          .columns = options.columns,
                          .id_column = options.id_column,
                          .read_all_columns = true,
                          .keeps_blank_lines = true};
    TextReader reader(input);
    UniqueColumnNames names;
    while (std::optional<Text> text = reader.next()) {
      const std::string location = text->source_location.describe();
      IndexRow row{.text = std::move(text->text)};
      if (source.is_document) {
        row.id = target.record.name;
        row.format = get_document_format(source.path);
      } else if (text->has_id) {
        row.id = std::move(text->id);
        if (row.id.empty())
          fail("{} has no id: give it one, or choose another --id-column", location);
      }
      if (source.format == Format::xlsx) target.record.sheet = reader.table().get_sheet_name();
      names.update(reader.columns(), target);
      for (Cell& cell : text->cells) {
        if (std::ranges::contains(reader.consumed_columns(), cell.column)) continue;
        row.columns.emplace(names.get_name(cell.column), std::move(cell.text));
      }
      staging_table_.add_row(staging_table_.sources.size() - 1, row, location);
      progress_("Reading", staging_table_.get_row_count(), 0);
    }
  }

  // True if the last staged source contains every text of `stored_source`.
  bool has_all_rows_of(const SourceRecord& stored_source) {
    const std::set<std::string> digests(
        std::from_range, staging_table_.read_digests(staging_table_.sources.size() - 1) |
                             std::views::transform(&RowDigests::text_digest));
    Statement rows =
        database_.select("SELECT digest FROM rows WHERE source = ?", stored_source.name);
    while (rows.step()) {
      if (!digests.contains(rows.get_text(0))) return false;
    }
    return true;
  }

  Database& database_;
  const fs::path& index_path_;
  const IndexFiles& request_;
  const Progress& progress_;
  StagingTable& staging_table_;
  FileMatcher matcher_;
  std::vector<InputFile> files_;
  std::vector<FileListing> listings_;  // One for each of `files_`.
  std::set<fs::path> listed_paths_;
  std::size_t input_count_ = 0;
};

}  // namespace

void read_files(Database& database, const fs::path& index_path, const IndexFiles& files,
                const Progress& progress, StagingTable& staging_table) {
  staging_table.keep_missing = files.keep_missing;
  FileReader(database, index_path, files, progress, staging_table).read_all();
}

}  // namespace forevec::search
