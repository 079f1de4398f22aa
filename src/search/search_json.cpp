// The JSON forms of a search, which the command line and the server share.

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/fail.h"
#include "base/json.h"
#include "forevec/index.h"
#include "recipe/enum_names.h"
#include "search/names.h"

namespace forevec {
namespace {

class RequestParser {
 public:
  RequestParser(std::string_view json, const SearchLimits& limits)
      : root_(Json::parse(json, "the request")), limits_(limits) {}

  ParsedSearchRequest parse() {
    root_.require_known_keys({"query", "queries", "like", "like_source", "k", "mode", "instruction",
                              "query_instruction", "candidates", "passages", "min_score", "rerank",
                              "path", "where", "date_order"});
    ParsedSearchRequest parsed;
    SearchRequest& request = parsed.request;
    request.query = find_text("query").value_or("");
    request.like = find_text("like");
    request.like_source = find_text("like_source");
    request.instruction = find_text("instruction").value_or("");
    request.query_instruction = find_text("query_instruction").value_or("");
    request.date_order = find_text("date_order").value_or("");
    request.k = find_count("k", limits_.max_k).value_or(request.k);
    request.candidates = find_count("candidates", limits_.max_candidates);
    request.passages = root_.get("passages", false);
    if (const auto mode = find_text("mode")) request.mode = parse_enum<SearchMode>("mode", *mode);
    if (const auto value = root_.find("min_score")) request.min_score = value->as<double>();
    if (const auto value = root_.find("rerank")) parsed.rerank = value->as<bool>();
    if (const auto value = root_.find("path")) request.paths = read_filter_values(*value);
    if (const auto where = root_.find("where"); where && where->is_object()) {
      for (const auto& [column, values] : where->members()) {
        request.where[column] = read_filter_values(values);
      }
    } else if (where) {
      request.filters = read_filter_values(*where);
    }
    if (const auto queries = root_.find("queries")) {
      parsed.queries = read_queries(*queries, std::max(request.k, request.candidates.value_or(0)));
    }
    return parsed;
  }

 private:
  [[nodiscard]] std::string read_text(const Json& value) const {
    auto text = value.as<std::string>();
    if (text.size() > limits_.max_text_bytes) {
      value.reject(
          fmt::format("has {} bytes; the limit is {}", text.size(), limits_.max_text_bytes));
    }
    return text;
  }

  [[nodiscard]] std::optional<std::string> find_text(std::string_view key) const {
    return root_.find(key).transform([&](const Json& value) { return read_text(value); });
  }

  [[nodiscard]] std::optional<int> find_count(std::string_view key, int max_count) const {
    return root_.find(key).transform([&](const Json& value) {
      const int count = value.as<int>();
      if (count < 1 || count > max_count) {
        value.reject(fmt::format("must be from 1 to {}, not {}", max_count, count));
      }
      return count;
    });
  }

  // One value or a list. Numbers and booleans become their JSON text, as in a file's cells.
  std::vector<std::string> read_filter_values(const Json& value) {
    filter_count_ += value.is_list() ? std::max(1UZ, value.size()) : 1;
    if (filter_count_ > limits_.max_filters) {
      value.reject(
          fmt::format("exceeds the limit of {} conditions and globs", limits_.max_filters));
    }
    std::vector<std::string> texts;
    for (const Json& item : value.is_list() ? value.items() : std::vector{value}) {
      texts.push_back(item.is_number() || item.is_bool() ? item.format_excerpt() : read_text(item));
    }
    return texts;
  }

  [[nodiscard]] std::vector<std::string> read_queries(const Json& list, int hits_per_query) const {
    if (root_.find("query") || root_.find("like")) list.reject("excludes \"query\" and \"like\"");
    if (list.size() > limits_.max_queries) {
      list.reject(fmt::format("has {} items; the limit is {}", list.size(), limits_.max_queries));
    }
    if (list.size() * hits_per_query > limits_.max_total_hits) {
      list.reject(fmt::format("has {} items of {} hits each; the limit is {} hits in total",
                              list.size(), hits_per_query, limits_.max_total_hits));
    }
    std::vector<std::string> queries;
    for (const Json& query : list.items()) queries.push_back(read_text(query));
    return queries;
  }

  Json root_;
  const SearchLimits& limits_;
  std::size_t filter_count_ = 0;
};

}  // namespace

ParsedSearchRequest parse_search_request(std::string_view json, const SearchLimits& limits) {
  return RequestParser(json, limits).parse();
}

std::string serialize_hits(std::span<const SearchHit> hits, int indent) {
  using nlohmann::ordered_json;
  ordered_json list = ordered_json::array();
  for (const SearchHit& hit : hits) {
    ordered_json& json = list.emplace_back(ordered_json{{"id", hit.id},
                                                        {"score", hit.score},
                                                        {"text", hit.text},
                                                        {"source", hit.source},
                                                        {"passage", hit.passage},
                                                        {"columns", hit.columns}});
    if (hit.relevance) json["relevance"] = *hit.relevance;
    if (hit.start_line == 0) continue;
    json["heading"] = hit.heading;
    json["start_line"] = hit.start_line;
    json["end_line"] = hit.end_line;
  }
  return list.dump(indent, ' ', false, ordered_json::error_handler_t::replace);
}

}  // namespace forevec
