#include "cluster/saved_clusters.h"

#include <fmt/format.h>

#include <algorithm>
#include <limits>
#include <nlohmann/json.hpp>

#include "base/digest.h"
#include "base/directory.h"
#include "base/fail.h"
#include "base/file.h"
#include "base/json.h"
#include "cluster/clusters_json.h"
#include "embed/pipeline.h"
#include "recipe/saved_embedder.h"

namespace forevec {
namespace {

namespace fs = std::filesystem;
using nlohmann::ordered_json;

constexpr const char* editable_file = "clusters.json";
constexpr const char* state_file = "cluster-state.json";
// For each grouping, little-endian: the mean and the centroids as f32, then for each text its hash
// as u64 and its leaf as i32.
constexpr const char* arrays_file = "cluster-state.bin";

template <class Value>
void append_bytes(std::string& bytes, std::span<const Value> values) {
  bytes.append(reinterpret_cast<const char*>(values.data()), values.size_bytes());
}

ordered_json serialize_model(const ClusterModel& model, std::string& bytes) {
  ordered_json json{{"instruction", model.instruction},
                    {"dimensions", model.mean.size()},
                    {"outlier_similarity", model.outlier_similarity},
                    {"outlier_distance", model.outlier_distance},
                    {"text_count", model.leaves_by_text_hash.size()}};
  if (model.attention_weight) json["attention_weight"] = *model.attention_weight;
  for (const ClusterModel::Cluster& cluster : model.clusters) {
    json["clusters"].push_back({{"id", cluster.id},
                                {"name", cluster.name},
                                {"is_mixed", cluster.is_mixed},
                                {"is_non_answer", cluster.is_non_answer},
                                {"size", cluster.size}});
  }
  for (const auto& [name, cluster] : model.leaves) {
    json["leaves"].push_back({{"name", name}, {"cluster", cluster}});
  }
  append_bytes<float>(bytes, model.mean);
  append_bytes<float>(bytes, model.centroids.values);
  for (const auto& [hash, leaf] : model.leaves_by_text_hash) {
    append_bytes<std::uint64_t>(bytes, {&hash, 1});
    append_bytes<int>(bytes, {&leaf, 1});
  }
  return json;
}

// Removes `count` values from the front of `bytes`.
template <class Value>
std::vector<Value> pop_values(std::string_view& bytes, std::size_t count, const Json& json) {
  if (count > bytes.size() / sizeof(Value)) {
    json.reject(fmt::format("does not match {}", arrays_file));
  }
  std::vector<Value> values(count);
  bytes.remove_prefix(bytes.copy(reinterpret_cast<char*>(values.data()), count * sizeof(Value)));
  return values;
}

ClusterModel parse_model(const Json& json, std::string_view& bytes) {
  const auto check_index = [&](int index, std::size_t count) {
    if (index < 0 || std::cmp_greater_equal(index, count)) {
      json.reject(fmt::format("has the index {}, which must be below {}", index, count));
    }
    return index;
  };
  ClusterModel model{.instruction = json.get<std::string>("instruction"),
                     .outlier_similarity = json.get<float>("outlier_similarity"),
                     .outlier_distance = json.get<float>("outlier_distance")};
  if (const auto weight = json.find("attention_weight"))
    model.attention_weight = weight->as<float>();
  for (const Json& cluster : json.at("clusters").items()) {
    model.clusters.push_back({.id = cluster.get<std::string>("id"),
                              .name = cluster.get<std::string>("name"),
                              .is_mixed = cluster.get<bool>("is_mixed"),
                              .is_non_answer = cluster.get<bool>("is_non_answer"),
                              .size = cluster.get<int>("size")});
  }
  for (const Json& leaf : json.at("leaves").items()) {
    model.leaves.push_back({leaf.get<std::string>("name"),
                            check_index(leaf.get<int>("cluster"), model.clusters.size())});
  }
  const int dimensions = json.get<int>("dimensions");
  model.mean = pop_values<float>(bytes, dimensions, json);
  model.centroids = {static_cast<int>(model.leaves.size()), dimensions,
                     pop_values<float>(bytes, model.leaves.size() * dimensions, json)};
  for (int remaining = json.get<int>("text_count"); remaining > 0; --remaining) {
    const std::uint64_t hash = pop_values<std::uint64_t>(bytes, 1, json)[0];
    model.leaves_by_text_hash[hash] =
        check_index(pop_values<int>(bytes, 1, json)[0], model.leaves.size());
  }
  return model;
}

}  // namespace

SavedClusters read_saved_clusters(const fs::path& directory) {
  if (!fs::exists(directory / state_file)) {
    fail("{} is not a directory of saved clusters: create one with --save-clusters",
         directory.string());
  }
  const Json state = Json::read(directory / state_file);
  check_clusters_format(state);
  const std::string bytes =
      read_file(directory / arrays_file, std::numeric_limits<std::uint64_t>::max());
  if (compute_digest(bytes) != state.get<std::string>("digest")) {
    fail("{} is corrupt: its digest differs from the one in {}", (directory / arrays_file).string(),
         state_file);
  }
  SavedClusters saved{.fingerprint = state.get<std::string>("fingerprint"),
                      .role = static_cast<Role>(std::clamp(state.get<int>("role"), 0, 2)),
                      .no_is_answer = state.get<bool>("no_is_answer")};
  if (const auto patterns = state.find("default_prompt")) {
    for (const auto& pattern : patterns->as_list<std::string>()) {
      saved.default_prompt.push_back({pattern});
    }
  }
  for (std::string_view remaining = bytes; const Json& model : state.at("groupings").items()) {
    saved.models.push_back(parse_model(model, remaining));
  }
  if (saved.models.empty()) state.at("groupings").reject("must not be empty");
  apply_clusters_json(Json::read(directory / editable_file), saved.models);
  return saved;
}

bool is_saved_clusters_file(const fs::path& path) {
  const fs::path name = path.filename();
  return (name == editable_file || name == state_file || name == "forevec.json") &&
         fs::exists(path.parent_path() / state_file);
}

void check_clusters_destination(const ClusterOptions& options) {
  const fs::path& directory = options.save_clusters;
  const AtomicDirectory write_probe(directory);
  if (!fs::exists(directory) || (fs::is_directory(directory) && fs::is_empty(directory))) return;
  if (!fs::exists(directory / state_file)) {
    fail("{} exists and does not hold saved clusters: choose a new or empty directory",
         directory.string());
  }
  if (std::error_code error;
      !options.overwrite && !fs::equivalent(directory, options.clusters, error)) {
    fail(
        "{0} already holds saved clusters: add --clusters {0} to update them, or --overwrite to "
        "replace them",
        directory.string());
  }
}

void write_saved_clusters(const ClusterOptions& options, const Embedder& embedder,
                          const SavedClusters& clusters, std::span<const Grouping> groupings) {
  std::string bytes;
  ordered_json state{{"format", clusters_format_version},
                     {"fingerprint", clusters.fingerprint},
                     {"role", static_cast<int>(clusters.role)},
                     {"no_is_answer", clusters.no_is_answer}};
  for (const Template& prompt : clusters.default_prompt) {
    state["default_prompt"].push_back(prompt.pattern);
  }
  for (const ClusterModel& model : clusters.models) {
    state["groupings"].push_back(serialize_model(model, bytes));
  }
  state["digest"] = compute_digest(bytes);

  check_clusters_destination(options);
  save_embedder(options.save_clusters, embedder.pipeline().to_saved_embedder(), true,
                [&](const fs::path& directory) {
                  write_atomically(directory / editable_file, format_clusters_json(groupings));
                  write_atomically(directory / state_file, state.dump() + "\n");
                  write_atomically(directory / arrays_file, bytes);
                });
}

}  // namespace forevec
