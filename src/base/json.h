#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace forevec {

// A value in an untrusted JSON document. Every error is an InputError that names the document and
// the key. Copies are cheap and share ownership of the document.
class Json {
 public:
  static constexpr std::uint64_t max_size = std::uint64_t{16} << 20;
  static constexpr int max_depth = 64;

  static Json read(const std::filesystem::path& path);
  // `source` names the document in errors.
  static Json parse(std::string_view text, std::string source);

  [[nodiscard]] bool is_null() const;
  [[nodiscard]] bool is_bool() const;
  [[nodiscard]] bool is_number() const;
  [[nodiscard]] bool is_string() const;
  [[nodiscard]] bool is_list() const;
  [[nodiscard]] bool is_object() const;

  // T is bool, int, std::int64_t, float, double or std::string. Throws if a number is out of T's
  // range.
  template <class T>
  [[nodiscard]] T as() const;

  // Constant-time access to a list's length and items.
  [[nodiscard]] std::size_t size() const;
  [[nodiscard]] Json item(std::size_t index) const;

  [[nodiscard]] std::vector<Json> items() const;
  template <class T>
  [[nodiscard]] std::vector<T> as_list() const {
    std::vector<T> values;
    for (const Json& item : items()) values.push_back(item.as<T>());
    return values;
  }

  // Returns an object's members, sorted by key.
  [[nodiscard]] std::vector<std::pair<std::string, Json>> members() const;
  // Unlike `find`, returns true for a member whose value is null.
  [[nodiscard]] bool contains(std::string_view key) const;
  [[nodiscard]] std::optional<Json> find(std::string_view key) const;
  [[nodiscard]] Json at(std::string_view key) const;

  template <class T>
  [[nodiscard]] T get(std::string_view key) const {
    return at(key).as<T>();
  }
  template <class T>
  [[nodiscard]] T get(std::string_view key, T default_value) const {
    const auto value = find(key);
    return value ? value->as<T>() : std::move(default_value);
  }

  // Throws if the object has a key that is not in `keys`.
  void require_known_keys(const std::vector<std::string_view>& keys) const;

  // Throws `<source>: "<key>" <message>`.
  [[noreturn]] void reject(std::string_view message) const;

  // Returns the value as JSON text, truncated for use in an error message.
  [[nodiscard]] std::string format_excerpt() const;

 private:
  struct Document;

  Json(std::shared_ptr<const Document> document, const nlohmann::json& value, std::string key);
  [[nodiscard]] Json make_member(std::string_view key, const nlohmann::json& value) const;
  void require_value(bool condition, std::string_view expected_description) const;

  std::shared_ptr<const Document> document_;
  const nlohmann::json* value_;
  std::string key_;  // The path from the root, as in `rope_scaling.long_factor[3]`.
};

template <>
bool Json::as() const;
template <>
int Json::as() const;
template <>
std::int64_t Json::as() const;
template <>
float Json::as() const;
template <>
double Json::as() const;
template <>
std::string Json::as() const;

// These replace invalid UTF-8, which a file name may contain. A negative `indent` gives one line.
std::string serialize_json(const nlohmann::ordered_json& json, int indent = -1);
std::string format_json_string(std::string_view text);

}  // namespace forevec
