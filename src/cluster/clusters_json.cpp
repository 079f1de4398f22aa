#include "cluster/clusters_json.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <ranges>

namespace forevec {
namespace {

using nlohmann::ordered_json;

std::string read_name(const Json& json) {
  auto name = json.as<std::string>();
  if (name.find_first_not_of(" \t\r\n") == std::string::npos) json.reject("must not be blank");
  return name;
}

int read_merge_target(const Json& json, const ClusterModel& model, int source) {
  const int target = json.as<int>();
  if (target < 0 || target >= std::ssize(model.clusters)) {
    json.reject(fmt::format("is {}, but the saved clusters are numbered from 0 to {}", target,
                            model.clusters.size() - 1));
  }
  if (model.resolve_merges(target) == source) {
    json.reject(fmt::format("is {}, which would merge cluster {} into itself", target, source));
  }
  return target;
}

void apply_entries(const std::vector<Json>& entries, ClusterModel& model) {
  std::vector<std::pair<int, Json>> merges;
  for (const Json& entry : entries) {
    entry.require_known_keys({"cluster", "name", "merge_into", "size", "words", "is_new", "id"});
    const auto cluster =
        std::ranges::find(model.clusters, entry.get<std::string>("id"), &ClusterModel::Cluster::id);
    if (cluster == model.clusters.end()) {
      // A report lists the new clusters of its run, which need not have been saved.
      if (entry.get("is_new", false)) continue;
      entry.reject("is not one of the clusters that were saved in this directory");
    }
    const int number = cluster - model.clusters.begin();
    if (entry.get<int>("cluster") != number) {
      entry.at("cluster").reject(fmt::format(
          R"(must stay {}: to merge clusters, set "merge_into" to the other's number)", number));
    }
    cluster->name = read_name(entry.at("name"));
    cluster->merged_into.reset();
    if (const auto target = entry.find("merge_into")) merges.emplace_back(number, *target);
  }
  for (const auto& [source, target] : merges) {
    model.clusters[source].merged_into = read_merge_target(target, model, source);
  }
}

}  // namespace

std::string format_clusters_json(std::span<const Grouping> groupings) {
  ordered_json document{
      {"format", clusters_format_version},
      {"help", R"(To rename a cluster, edit "name". To merge it into another, set "merge_into" )"
               R"(to that cluster's number. Leave the other values unchanged.)"},
      {"groupings", ordered_json::array()}};
  for (const Grouping& grouping : groupings) {
    ordered_json clusters = ordered_json::array();
    for (const auto& [number, group] : std::views::enumerate(grouping.groups)) {
      clusters.push_back(
          {{"cluster", number},
           {"name", group.name},
           {"merge_into", group.merged_into ? ordered_json(*group.merged_into) : ordered_json()},
           {"size", group.size},
           {"words", fmt::to_string(fmt::join(group.words, ", "))},
           {"is_new", group.is_new},
           {"id", group.id}});
    }
    document["groupings"].push_back(
        {{"instruction", grouping.instruction}, {"clusters", std::move(clusters)}});
  }
  return document.dump(2, ' ', false, ordered_json::error_handler_t::replace) + "\n";
}

void check_clusters_format(const Json& document) {
  if (const int version = document.get<int>("format"); version != clusters_format_version) {
    document.at("format").reject(
        fmt::format("is {}, but this version of forevec reads format {}: upgrade forevec", version,
                    clusters_format_version));
  }
}

void apply_clusters_json(const Json& document, std::span<ClusterModel> models) {
  check_clusters_format(document);
  for (const Json& grouping : document.at("groupings").items()) {
    const Json instruction = grouping.at("instruction");
    const auto model =
        std::ranges::find(models, instruction.as<std::string>(), &ClusterModel::instruction);
    if (model == models.end()) instruction.reject("is not an instruction of the saved clusters");
    apply_entries(grouping.at("clusters").items(), *model);
  }
}

}  // namespace forevec
