#pragma once

#include <filesystem>
#include <span>
#include <string>
#include <vector>

#include "cluster/cluster_model.h"
#include "forevec/cluster.h"
#include "recipe/recipe.h"

namespace forevec {

// The content of a directory of saved clusters, apart from the saved embedder that it also is.
struct SavedClusters {
  std::string fingerprint;
  Role role = Role::document;
  std::vector<Template> default_prompt;  // See `Recipe`. A saved embedder does not store it.
  bool no_is_answer = false;             // See `is_non_answer`.
  std::vector<ClusterModel> models;      // One per instruction.
};

// Reads the directory, with the user's edits to clusters.json applied.
SavedClusters read_saved_clusters(const std::filesystem::path& directory);

// Whether `path` is one of the JSON files of saved clusters, which are never input.
bool is_saved_clusters_file(const std::filesystem::path& path);

// Throws unless `options.save_clusters` can be written without losing anything.
void check_clusters_destination(const ClusterOptions& options);

// Writes `options.save_clusters` atomically. Other files in that directory are preserved.
void write_saved_clusters(const ClusterOptions& options, const Embedder& embedder,
                          const SavedClusters& clusters, std::span<const Grouping> groupings);

}  // namespace forevec
