#pragma once

#include <span>
#include <string>

#include "base/json.h"
#include "cluster/cluster_model.h"
#include "forevec/cluster.h"

// clusters.json: the file of saved clusters in which users rename and merge.
namespace forevec {

std::string format_clusters_json(std::span<const Grouping> groupings);

// Throws unless `document` has the format version of this release.
void check_clusters_format(const Json& document);

// Copies the names and merges in `document` to the models. Clusters that it omits are unchanged.
void apply_clusters_json(const Json& document, std::span<ClusterModel> models);

constexpr int clusters_format_version = 1;

}  // namespace forevec
