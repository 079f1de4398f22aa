#pragma once

#include <filesystem>
#include <span>
#include <string>
#include <vector>

#include "forevec/dedupe.h"
#include "io/result_table.h"

namespace forevec {

// "duplicate_of", which holds one of `ids`, and "similarity".
std::vector<ResultColumn> make_duplicate_columns(std::span<const std::string> ids,
                                                 const DedupeResult& result);

// Writes the representative rows, with "duplicate_count". With `includes_duplicates` it writes
// every row, with the columns above.
void write_deduplicated_table(const std::filesystem::path& path, const InputTable& input,
                              const DedupeResult& result, bool includes_duplicates);

}  // namespace forevec
