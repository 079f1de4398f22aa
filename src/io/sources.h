#pragma once

#include <array>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "ffi/table.h"
#include "io/globs.h"
#include "io/previous_output.h"

namespace forevec {

// See recipe/enum_names.h.
constexpr auto get_enum_entries(Format) {
  using enum Format;
  return std::array{std::pair(lines, "lines"), std::pair(csv, "csv"),
                    std::pair(tsv, "tsv"),     std::pair(unquoted_tsv, "unquoted-tsv"),
                    std::pair(json, "json"),   std::pair(parquet, "parquet"),
                    std::pair(xlsx, "xlsx")};
}

// Converts only the ASCII letters of `name`.
std::string to_lower_case(std::string_view name);

// Detects the format from the extension of `path`, ignoring a final `.gz`.
std::optional<Format> detect_format(const std::filesystem::path& path);

bool is_markdown(const std::filesystem::path& path);
bool is_html(const std::filesystem::path& path);

struct SourceOptions {
  bool reads_markdown = false;  // Read each Markdown file as one document.
  Globs globs;
  OutputKind output_kind = OutputKind::other;
  bool allows_empty_directory = false;  // For a caller that tracks deleted files.
  bool reads_html = false;              // Read each HTML file as one document.
};

// Expands `paths` (files, "-" and directories) into sources. A directory yields its files with
// known extensions, recursively and sorted, except hidden files and symlinks that point outside it;
// an empty result is an error. Files rejected by the globs are omitted. `format` overrides every
// extension.
//
// `output` is the job's output path. A previous output of the same kind there is skipped; any other
// source there is an error.
std::vector<Source> find_sources(const std::vector<std::string>& paths,
                                 std::optional<Format> format, const std::filesystem::path& output,
                                 const SourceOptions& options = {});

// Returns false for standard input and pipes.
bool can_read_twice(const Source& source);

}  // namespace forevec
