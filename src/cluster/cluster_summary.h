#pragma once

#include <span>
#include <string>

#include "forevec/breakdown.h"

namespace forevec {

// For a terminal: each grouping's clusters and subclusters, and its breakdown by each column.
std::string format_cluster_summary(std::span<const Grouping> groupings,
                                   std::span<const CategoricalColumn> breakdown_columns);

}  // namespace forevec
