#include "base/json.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <nlohmann/json.hpp>

#include "base/fail.h"
#include "base/file.h"

namespace forevec {
namespace {

// Limits keys and values in error messages to 200 bytes, since they may be as long as the document.
std::string truncate_text(std::string_view text) {
  std::size_t size = 200;
  if (text.size() <= size) return std::string(text);
  while (size > 0 && (text[size] & 0xC0) == 0x80) --size;  // Do not split a UTF-8 sequence.
  return std::string(text.substr(0, size)) + "...";
}

// Scans `text` directly, because the parser's depth callback takes quadratic time on long lists of
// objects.
bool exceeds_max_depth(std::string_view text) {
  int depth = 0;
  bool is_in_string = false;
  for (std::size_t offset = 0; offset < text.size() && depth <= Json::max_depth; ++offset) {
    const char byte = text[offset];
    if (byte == '\\') ++offset;
    if (byte == '"') is_in_string = !is_in_string;
    if (!is_in_string && (byte == '[' || byte == '{')) ++depth;
    if (!is_in_string && (byte == ']' || byte == '}')) --depth;
  }
  return depth > Json::max_depth;
}

}  // namespace

struct Json::Document {
  nlohmann::json root;
  std::string source;
};

Json::Json(std::shared_ptr<const Document> document, const nlohmann::json& value, std::string key)
    : document_(std::move(document)), value_(&value), key_(std::move(key)) {}

Json Json::read(const std::filesystem::path& path) {
  return parse(read_file(path, max_size), path.string());
}

Json Json::parse(std::string_view text, std::string source) {
  if (text.size() > max_size) {
    fail("{} has {} bytes, and the limit is {}", source, text.size(), max_size);
  }
  if (exceeds_max_depth(text)) fail("{} is nested more than {} levels deep", source, max_depth);
  const auto document = std::make_shared<Document>();
  try {
    document->root = nlohmann::json::parse(text);
  } catch (const nlohmann::json::exception& error) {
    // The message after "last read" quotes raw input, which may be invalid UTF-8.
    const std::string_view message = error.what();
    const std::string_view reason = message.substr(0, message.find("; last read"));
    fail("{} is not valid JSON: {}", source, truncate_text(reason.substr(reason.find(' ') + 1)));
  }
  document->source = std::move(source);
  return {document, document->root, ""};
}

bool Json::is_null() const { return value_->is_null(); }
bool Json::is_bool() const { return value_->is_boolean(); }
bool Json::is_number() const { return value_->is_number(); }
bool Json::is_string() const { return value_->is_string(); }
bool Json::is_list() const { return value_->is_array(); }
bool Json::is_object() const { return value_->is_object(); }

template <>
bool Json::as() const {
  require_value(is_bool(), "true or false");
  return value_->get<bool>();
}

template <>
double Json::as() const {
  require_value(is_number(), "a number");
  return value_->get<double>();
}

template <>
float Json::as() const {
  const auto number = as<double>();
  require_value(std::abs(number) <= std::numeric_limits<float>::max(), "a smaller number");
  return static_cast<float>(number);
}

template <>
std::int64_t Json::as() const {
  require_value(is_number() && std::trunc(as<double>()) == as<double>(), "an integer");
  require_value(std::abs(as<double>()) < 0x1p63, "a smaller number");
  return value_->get<std::int64_t>();
}

template <>
int Json::as() const {
  const auto number = as<std::int64_t>();
  require_value(std::in_range<int>(number), "a smaller number");
  return static_cast<int>(number);
}

template <>
std::string Json::as() const {
  require_value(is_string(), "a string");
  return value_->get<std::string>();
}

std::size_t Json::size() const {
  require_value(is_list(), "a list");
  return value_->size();
}

Json Json::item(std::size_t index) const {
  if (index >= size()) reject(fmt::format("has no item {}", index));
  return {document_, (*value_)[index], fmt::format("{}[{}]", key_, index)};
}

std::vector<Json> Json::items() const {
  std::vector<Json> result;
  result.reserve(size());
  while (result.size() < size()) result.push_back(item(result.size()));
  return result;
}

std::vector<std::pair<std::string, Json>> Json::members() const {
  require_value(is_object(), "an object");
  std::vector<std::pair<std::string, Json>> result;
  result.reserve(value_->size());
  for (const auto& [key, value] : value_->get_ref<const nlohmann::json::object_t&>()) {
    result.emplace_back(key, make_member(key, value));
  }
  return result;
}

bool Json::contains(std::string_view key) const {
  require_value(is_object(), "an object");
  return value_->contains(key);
}

std::optional<Json> Json::find(std::string_view key) const {
  if (!contains(key) || value_->at(key).is_null()) return std::nullopt;
  return make_member(key, value_->at(key));
}

Json Json::at(std::string_view key) const {
  auto value = find(key);
  if (!value) reject(fmt::format("lacks \"{}\"", key));
  return *std::move(value);
}

void Json::require_known_keys(const std::vector<std::string_view>& keys) const {
  for (const auto& [key, value] : members()) {
    if (std::ranges::find(keys, key) != keys.end()) continue;
    value.reject(fmt::format("is an unknown key; the valid keys are {}", fmt::join(keys, ", ")));
  }
}

void Json::reject(std::string_view message) const {
  if (key_.empty()) fail("{} {}", document_->source, message);
  fail("{}: \"{}\" {}", document_->source, key_, message);
}

std::string Json::format_excerpt() const { return truncate_text(value_->dump()); }

Json Json::make_member(std::string_view key, const nlohmann::json& value) const {
  return {document_, value, (key_.empty() ? "" : key_ + ".") + truncate_text(key)};
}

void Json::require_value(bool condition, std::string_view expected_description) const {
  if (!condition)
    reject(fmt::format("is {}, but must be {}", format_excerpt(), expected_description));
}

std::string serialize_json(const nlohmann::ordered_json& json, int indent) {
  return json.dump(indent, ' ', false, nlohmann::ordered_json::error_handler_t::replace);
}

std::string format_json_string(std::string_view text) { return serialize_json(text); }

}  // namespace forevec
