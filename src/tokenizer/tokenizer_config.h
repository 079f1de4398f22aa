#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

#include "base/json.h"

namespace forevec {

// Returns the content of tokenizer_config.json, or an empty object if it is missing.
inline Json read_tokenizer_config(const std::filesystem::path& directory) {
  const auto path = directory / "tokenizer_config.json";
  return std::filesystem::exists(path) ? Json::read(path) : Json::parse("{}", path.string());
}

// Returns the token string for a `key` such as "eos_token". Old files wrap it in an object.
inline std::optional<std::string> find_special_token(const Json& config, std::string_view key) {
  const auto token = config.find(key);
  if (!token) return std::nullopt;
  return token->is_object() ? token->get<std::string>("content") : token->as<std::string>();
}

}  // namespace forevec
