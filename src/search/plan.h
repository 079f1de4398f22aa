#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "forevec/index.h"
#include "search/database.h"
#include "search/staging_table.h"

namespace forevec::search {

struct PlannedRow {
  std::int64_t staged_index = 0;
  std::string id;
  bool has_new_id = false;  // The plan generated `id`, so no other row may have it.
};

// The changes that make an index match its input.
struct Plan {
  std::vector<PlannedRow> writes;      // Added and changed rows.
  std::vector<std::int64_t> removals;  // Row ids.
  IndexSummary summary;
};

// Does not modify the index. Updates `last_row_id` in the sources of `staging_table`.
Plan make_plan(Database& database, StagingTable& staging_table);

}  // namespace forevec::search
