#pragma once

#include <span>
#include <string>
#include <vector>

#include "forevec/index.h"
#include "search/column_filter.h"
#include "search/database.h"
#include "search/index_model.h"
#include "search/keyword_store.h"
#include "search/vectors.h"

namespace forevec::search {

// The in-memory state that the searches of an index share. Thread-safe.
struct SearchCache {
  int thread_count;
  VectorCache vectors{thread_count};
  KeywordCache keywords{thread_count};
  ColumnCache columns;
};

// The maximum number of hits that the first stage retrieves for each query.
int count_candidates(Database& database, const SearchRequest& request);

// Throws unless every query is valid UTF-8, and is blank exactly if `request.like` is set.
void check_queries(const SearchRequest& request, std::span<const std::string> queries);

// Ignores `request.query`. With `request.like`, `queries` is one blank text.
std::vector<SearchResults> run_search(Database& database, IndexModels& models, SearchCache& cache,
                                      const SearchRequest& request,
                                      std::span<const std::string> queries);

}  // namespace forevec::search
