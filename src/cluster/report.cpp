#include "cluster/report.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <ranges>

#include "cluster/clusters_json.h"
#include "recipe/enum_names.h"
#include "web/page.h"

namespace forevec {
namespace {

using nlohmann::json;

// The maximum length in bytes, at least 200, at which the texts fit in `byte_budget`.
std::size_t compute_length_limit(std::span<const std::string> texts) {
  std::size_t byte_budget = 50'000'000;  // A browser loads this size in about two seconds.
  auto lengths = texts | std::views::transform(std::ranges::size) | std::ranges::to<std::vector>();
  std::ranges::sort(lengths);
  for (std::size_t remaining_count = lengths.size(); const std::size_t length : lengths) {
    const std::size_t limit = byte_budget / remaining_count--;
    if (length > limit) return std::max(limit, 200UZ);
    byte_budget -= length;
  }
  return std::string::npos;
}

// Truncates between characters, to about `max_length` bytes.
json truncate_texts(std::span<const std::string> texts, std::size_t max_length) {
  json truncated = json::array();
  for (const std::string& text : texts) {
    std::size_t length = std::min(max_length, text.size());
    while (length > 0 && (text[length] & 0xC0) == 0x80) --length;
    truncated.push_back(length < text.size() ? text.substr(0, length) + "…" : text);
  }
  return truncated;
}

long to_percent(float fraction) { return std::lround(100 * fraction); }

json describe_column(const CategoricalColumn& column, bool is_breakdown) {
  json codes = json::array();
  for (const std::vector<int>& indices : column.value_indices) {
    codes.push_back(indices.size() == 1 ? json(indices[0]) : json(indices));
  }
  return {{"name", column.name},
          {"isBreakdown", is_breakdown},
          {"period", column.period ? json(get_enum_name(*column.period)) : json()},
          {"values", truncate_texts(column.values, compute_length_limit(column.values))},
          {"codes", std::move(codes)}};
}

json describe_group(const Group& group) {
  json subclusters = json::array();
  for (const Subcluster& subcluster : group.subclusters) {
    subclusters.push_back({{"name", subcluster.name},
                           {"words", subcluster.words},
                           {"size", subcluster.size},
                           {"cohesion", to_percent(subcluster.cohesion)}});
  }
  return {{"name", group.name},
          {"words", group.words},
          {"size", group.size},
          {"examples", group.examples},
          {"cohesion", to_percent(group.cohesion)},
          {"isMixed", group.is_mixed},
          {"isNonAnswer", group.is_non_answer},
          {"isNew", group.is_new},
          {"earlierSize", group.earlier_size},
          {"mergedInto", group.merged_into ? json(*group.merged_into) : json()},
          {"subclusters", std::move(subclusters)}};
}

json describe_grouping(const Grouping& grouping) {
  json groups = json::array();
  for (const Group& group : grouping.groups) groups.push_back(describe_group(group));
  json map = json::array();
  for (const float coordinate : grouping.map) map.push_back(std::lround(coordinate * 9999));
  json confidences = json::array();
  for (const float confidence : grouping.confidences) confidences.push_back(to_percent(confidence));
  json answers = json::array();
  for (const std::vector<AnswerWord>& words : grouping.answers) {
    json& row = answers.emplace_back(json::array());
    for (const auto& [word, probability] : words) {
      row.push_back(json::array({word, to_percent(probability)}));
    }
  }
  json view{{"question", grouping.instruction},
            {"earlierRowCount", grouping.earlier_row_count.value_or(0)}};
  view["groups"] = std::move(groups);
  view["clusters"] = grouping.clusters;
  view["subclusters"] = grouping.subclusters;
  view["secondClusters"] = grouping.second_clusters;
  view["confidences"] = std::move(confidences);
  view["answers"] = std::move(answers);
  view["map"] = std::move(map);
  return view;
}

}  // namespace

std::string make_report(const ClusterInput& input, std::span<const Grouping> groupings) {
  const std::vector<std::string>& texts = input.table.texts;
  const std::size_t max_length = compute_length_limit(texts);
  json data{{"title", input.title},
            {"filters", input.filter_expressions},
            {"columns", json::array()},
            {"clustersJson", format_clusters_json(groupings)}};
  data["ids"] = input.table.ids;
  data["texts"] = truncate_texts(texts, max_length);
  data["truncatedCount"] = std::ranges::count_if(
      texts, [&](const std::string& text) { return text.size() > max_length; });
  for (const CategoricalColumn& column : input.breakdown_columns) {
    data["columns"].push_back(describe_column(column, true));
  }
  for (const CategoricalColumn& column : input.shown_columns) {
    data["columns"].push_back(describe_column(column, false));
  }
  for (const Grouping& grouping : groupings) data["views"].push_back(describe_grouping(grouping));
  return make_report_page(data.dump(-1, ' ', false, json::error_handler_t::replace));
}

}  // namespace forevec
