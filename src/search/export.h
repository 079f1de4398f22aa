#pragma once

#include <filesystem>
#include <string>

#include "forevec/types.h"
#include "search/database.h"

// Implements Index::export_parquet and Index::describe.
namespace forevec::search {

void export_parquet(Database& database, const std::filesystem::path& output,
                    const Progress& progress);

std::string describe_index(Database& database);

}  // namespace forevec::search
