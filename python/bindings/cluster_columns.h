#pragma once

#include <cstddef>

#include "cluster/cluster_input.h"
#include "convert.h"

// The conversions for `cluster`'s columns, filters and breakdowns.
namespace forevec::python {

// Consumes the keywords "ids" and "columns".
InputTable pop_input_table(const nb::list& texts, KeywordArguments& keywords);

// Expands `grouping` to `row_count` texts. Rows that `where` removed get an empty text's values.
Grouping restore_filtered_rows(Grouping grouping, const ClusterInput& input, std::size_t row_count);

// Returns a dict for each row of the table of `--breakdown`.
nb::list list_breakdown_rows(const Grouping& grouping, const ClusterInput& input);

}  // namespace forevec::python
