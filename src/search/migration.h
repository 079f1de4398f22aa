#pragma once

#include "search/database.h"

namespace forevec::search {

// Converts an index of format 1 to the current format, without the model. It runs in the caller's
// write transaction, so a kill leaves format 1 intact. Does nothing to a current index.
void migrate_index(Database& database);

}  // namespace forevec::search
