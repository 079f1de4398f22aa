#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "filter/filter.h"
#include "forevec/index.h"
#include "search/database.h"
#include "search/selection.h"

namespace forevec::search {

// Caches columns parsed as numbers or times, since parsing takes far longer than a search.
// Thread-safe.
class ColumnCache {
 public:
  struct ParsedCell {
    std::int64_t row_id;
    double value;
  };
  using ParsedColumn = std::vector<ParsedCell>;

  // The cells of `filter.column` except its excluded values, as the type of `filter.range`.
  std::shared_ptr<const ParsedColumn> get_column(Database& database, const std::string& revision,
                                                 const ColumnFilter& filter, DateOrder date_order);

 private:
  std::mutex mutex_;
  std::string revision_;
  std::map<std::string, std::shared_ptr<const ParsedColumn>> columns_;
};

// The rows that satisfy `request.where` and `request.filters`, or nullopt if both are empty. Throws
// for a column that no row has.
std::optional<RowMask> filter_rows(Database& database, ColumnCache& cache,
                                   const std::string& revision, const SearchRequest& request);

}  // namespace forevec::search
