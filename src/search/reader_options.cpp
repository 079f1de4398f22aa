#include "search/reader_options.h"

#include <nlohmann/json.hpp>

#include "base/json.h"

namespace forevec::search {
namespace {

// Calls `visit` with each option's JSON key and its member in each of `options`.
void visit_options(const auto& visit, auto&... options) {
  visit("column", options.columns...);
  visit("id_column", options.id_column...);
  visit("format", options.format...);
  visit("encoding", options.encoding...);
  visit("sheet", options.sheet...);
  visit("no_header", options.no_header...);
  visit("include", options.include...);
  visit("exclude", options.exclude...);
}

template <class T>
bool is_set(const T& value) {
  return value != T();
}

template <class T>
T get_value(const T& value) {
  return value;
}

template <class T>
T get_value(const std::optional<T>& value) {
  return *value;
}

void read_value(const Json& json, std::string& target) { target = json.as<std::string>(); }

void read_value(const Json& json, std::vector<std::string>& target) {
  target = json.as_list<std::string>();
}

template <class T>
void read_value(const Json& json, std::optional<T>& target) {
  target = json.as<T>();
}

}  // namespace

ReaderOptions merge_options(const IndexFiles& files, const ReaderOptions& stored_options) {
  ReaderOptions merged_options = files.reset_options ? ReaderOptions() : stored_options;
  visit_options(
      [](const char*, auto& target, const auto& value) {
        if (is_set(value)) target = value;
      },
      merged_options, files);
  return merged_options;
}

std::string serialize_options(const ReaderOptions& options) {
  nlohmann::json json = nlohmann::json::object();
  visit_options(
      [&](const char* key, const auto& value) {
        if (is_set(value)) json[key] = get_value(value);
      },
      options);
  return json.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

ReaderOptions parse_options(const std::string& text, const std::string& index_name) {
  const Json json = Json::parse(text, "the reader options in " + index_name);
  ReaderOptions options;
  visit_options(
      [&](const char* key, auto& target) {
        if (const auto value = json.find(key)) read_value(*value, target);
      },
      options);
  return options;
}

}  // namespace forevec::search
