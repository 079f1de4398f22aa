#pragma once

#include <optional>
#include <span>
#include <string>

#include "search/database.h"
#include "search/selection.h"

namespace forevec::search {

// Narrows `mask` to the rows whose source matches one of `globs`, unless there are none. A glob is
// matched against the source's name, and against its path within each indexed directory.
void filter_paths(Database& database, std::span<const std::string> globs,
                  std::optional<RowMask>& mask);

}  // namespace forevec::search
