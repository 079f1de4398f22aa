#include "io/sources.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <utility>

#include "base/fail.h"

namespace forevec {
namespace fs = std::filesystem;
namespace {

constexpr auto format_extensions = std::to_array<std::pair<std::string_view, Format>>({
    {".txt", Format::lines},
    {".csv", Format::csv},
    {".tsv", Format::tsv},
    {".json", Format::json},
    {".jsonl", Format::json},
    {".ndjson", Format::json},
    {".parquet", Format::parquet},
    {".xlsx", Format::xlsx},
});

std::string get_inner_extension(const fs::path& path) {
  const std::string extension = to_lower_case(path.extension().string());
  return extension == ".gz" ? to_lower_case(path.stem().extension().string()) : extension;
}

bool is_same_file(const fs::path& left, const fs::path& right) {
  std::error_code ignored_error;
  return fs::is_regular_file(left, ignored_error) && fs::equivalent(left, right, ignored_error);
}

[[noreturn]] void reject_overwrite(const Source& source) {
  fail("{} is both input and output; write to another file", source.name());
}

// Excel keeps a lock file, "~$name.xlsx", beside an open workbook.
bool is_hidden(const fs::path& path) {
  const std::string name = path.filename().string();
  return name.starts_with('.') || name.starts_with("~$");
}

bool is_inside_directory(const fs::path& path, const fs::path& directory) {
  return *fs::relative(path, directory).begin() != "..";
}

bool is_document_file(const fs::path& path, const SourceOptions& options) {
  return (options.reads_markdown && is_markdown(path)) || (options.reads_html && is_html(path));
}

// A Markdown file is never read as a table, regardless of `format`.
bool is_readable(const fs::path& file, std::optional<Format> format, const SourceOptions& options) {
  if (detect_format(file) || (format && !options.globs.include.empty())) return true;
  return is_document_file(file, options) && (!format || format == Format::lines);
}

std::vector<fs::path> list_files(const fs::path& directory, std::optional<Format> format,
                                 const SourceOptions& options) try {
  std::vector<fs::path> files;
  for (fs::recursive_directory_iterator entry(directory); entry != end(entry); ++entry) {
    const fs::path relative_path = entry->path().lexically_relative(directory);
    std::error_code ignored_error;
    if (is_hidden(*entry) || options.globs.excludes(directory, relative_path)) {
      entry.disable_recursion_pending();
    } else if (entry->is_regular_file(ignored_error) && is_readable(*entry, format, options) &&
               options.globs.includes(directory, relative_path) &&
               is_inside_directory(*entry, directory)) {
      files.push_back(*entry);
    }
  }
  std::ranges::sort(files);
  return files;
} catch (const fs::filesystem_error& error) {
  fail("cannot list the directory {}: {}", directory.string(), error.code().message());
}

Source make_source(const fs::path& path, std::optional<Format> format,
                   const SourceOptions& options) {
  const bool is_document = !format && is_document_file(path, options);
  if (!format) format = is_document ? Format::lines : detect_format(path);
  if (!format && !get_inner_extension(path).empty()) {
    fail(
        "{} has an unknown extension; save it as .txt, .csv, .tsv, .jsonl, .json, .parquet or "
        ".xlsx, or pass --format",
        path.string());
  }
  Source source{path, format.value_or(Format::lines), !format, is_document};
  source.version = source.read_version();
  if ((format == Format::parquet || format == Format::xlsx) && !can_read_twice(source)) {
    fail("{}: Parquet and Excel cannot be read from a pipe; save it as a file", source.name());
  }
  return source;
}

}  // namespace

std::string to_lower_case(std::string_view name) {
  std::string result(name);
  for (char& character : result) {
    if (character >= 'A' && character <= 'Z') character += 'a' - 'A';
  }
  return result;
}

std::optional<Format> detect_format(const fs::path& path) {
  const std::string extension = get_inner_extension(path);
  for (const auto& [name, format] : format_extensions) {
    if (name == extension) return format;
  }
  return std::nullopt;
}

bool is_markdown(const fs::path& path) {
  const std::string extension = get_inner_extension(path);
  return extension == ".md" || extension == ".markdown";
}

bool is_html(const fs::path& path) {
  const std::string extension = get_inner_extension(path);
  return extension == ".html" || extension == ".htm";
}

std::vector<Source> find_sources(const std::vector<std::string>& paths,
                                 std::optional<Format> format, const fs::path& output,
                                 const SourceOptions& options) {
  const Globs& globs = options.globs;
  std::vector<Source> sources;
  for (const std::string& path : paths) {
    const bool is_stdin = path == "-";
    if (!is_stdin && access(path.c_str(), R_OK) != 0) fail_with_errno("cannot read " + path);
    if (is_stdin || !fs::is_directory(path)) {
      if (is_same_file(is_stdin ? "/dev/stdin" : path, output)) reject_overwrite({path});
      const fs::path parent = fs::path(path).parent_path();
      const fs::path name = fs::path(path).filename();
      if (!can_read_twice({path}) ||
          (globs.includes(parent, name) && !globs.excludes(parent, name))) {
        sources.push_back(make_source(path, format, options));
      }
      continue;
    }
    const std::size_t previous_count = sources.size();
    for (const fs::path& file : list_files(path, format, options)) {
      if (!is_same_file(file, output)) {
        sources.emplace_back(make_source(file, format, options)).is_in_directory = true;
      } else if (!is_previous_output(file, options.output_kind)) {
        reject_overwrite({file});
      }
    }
    if (sources.size() == previous_count && !options.allows_empty_directory) {
      const bool has_globs = !globs.include.empty() || !globs.exclude.empty();
      fail("the directory {} has no {}.txt, .csv, .tsv, .jsonl, .json, .parquet or .xlsx file{}",
           path, options.reads_markdown ? ".md, " : "",
           has_globs ? " that --include and --exclude select" : "");
    }
  }
  for (Source& source : sources) source.is_one_of_several = sources.size() > 1;
  return sources;
}

// Reopening /dev/stdin may continue from the previous offset.
bool can_read_twice(const Source& source) {
  return source.path != "-" && source.path.parent_path() != "/dev" &&
         source.path.parent_path() != "/dev/fd" && fs::is_regular_file(source.path);
}

}  // namespace forevec
