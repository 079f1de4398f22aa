#pragma once

#include <span>
#include <string>

#include "cluster/cluster_input.h"

namespace forevec {

// The HTML report. Each grouping must have its map. web/report-data.js reads the page's data.
std::string make_report(const ClusterInput& input, std::span<const Grouping> groupings);

}  // namespace forevec
