#pragma once

#include <optional>
#include <string>
#include <vector>

#include "forevec/index.h"

namespace forevec::search {

// The fields of IndexFiles that an index stores for each source and directory.
struct ReaderOptions {
  std::vector<std::string> columns;
  std::optional<std::string> id_column;
  std::optional<std::string> format;
  std::optional<std::string> encoding;
  std::string sheet;
  std::optional<bool> no_header;
  std::vector<std::string> include;
  std::vector<std::string> exclude;

  bool operator==(const ReaderOptions&) const = default;
};

// Returns the options of `files`, with unset fields taken from `stored_options`.
ReaderOptions merge_options(const IndexFiles& files, const ReaderOptions& stored_options);

// As a JSON object.
std::string serialize_options(const ReaderOptions& options);
ReaderOptions parse_options(const std::string& text, const std::string& index_name);

}  // namespace forevec::search
