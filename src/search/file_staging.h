#pragma once

#include <filesystem>

#include "forevec/index.h"
#include "search/database.h"
#include "search/staging_table.h"

namespace forevec::search {

// Stages the sources of `files` in `staging_table`, each matched to its record in `database`, and
// adds the sources deleted from its directories. Does not modify the index.
void read_files(Database& database, const std::filesystem::path& index_path,
                const IndexFiles& files, const Progress& progress, StagingTable& staging_table);

}  // namespace forevec::search
