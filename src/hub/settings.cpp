#include "hub/settings.h"

#include <algorithm>
#include <cctype>
#include <cstdlib>
#include <fstream>

#include "base/fail.h"
#include "base/system.h"

namespace forevec::hub {
namespace {

namespace fs = std::filesystem;

constexpr int default_timeout_seconds = 30;
constexpr long long max_timeout_seconds = 24 * 60 * 60;

bool is_variable_true(const char* variable) {
  std::string value = get_environment_variable(variable).value_or("");
  for (char& character : value)
    character = static_cast<char>(std::tolower(static_cast<unsigned char>(character)));
  return value == "1" || value == "true" || value == "yes" || value == "on";
}

std::optional<fs::path> find_hf_home() {
  if (auto home = get_environment_path("HF_HOME")) return home;
  if (const auto cache = get_environment_path("XDG_CACHE_HOME")) return *cache / "huggingface";
  const auto user_home = expand_user("~");
  if (user_home == "~") return std::nullopt;
  return fs::path(user_home) / ".cache/huggingface";
}

std::optional<int> find_timeout(const char* variable) {
  const long long seconds =
      std::strtoll(get_environment_variable(variable).value_or("").c_str(), nullptr, 10);
  if (seconds <= 0) return std::nullopt;
  return static_cast<int>(std::min(seconds, max_timeout_seconds));
}

}  // namespace

fs::path get_cache_directory() {
  for (const char* variable : {"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"}) {
    if (const auto directory = get_environment_path(variable)) return *directory;
  }
  const auto home = find_hf_home();
  if (!home)
    fail("cannot find the Hugging Face cache, as the user has no home directory; set HF_HOME");
  return *home / "hub";
}

std::string get_endpoint() {
  std::string endpoint = get_environment_variable("HF_ENDPOINT").value_or("https://huggingface.co");
  if (!endpoint.starts_with("https://") && !endpoint.starts_with("http://")) {
    fail("HF_ENDPOINT is {:?}, but must start with https:// or http://", endpoint);
  }
  while (endpoint.ends_with('/')) endpoint.pop_back();
  return endpoint;
}

std::optional<std::string> find_token() {
  if (is_variable_true("HF_HUB_DISABLE_IMPLICIT_TOKEN")) return std::nullopt;
  auto token = get_environment_variable("HF_TOKEN");
  if (!token) token = get_environment_variable("HUGGING_FACE_HUB_TOKEN");
  if (!token) {
    auto path = get_environment_path("HF_TOKEN_PATH");
    if (const auto home = find_hf_home(); home && !path) path = *home / "token";
    if (path) std::ifstream(*path) >> token.emplace();
  }
  if (token)
    std::erase_if(*token, [](unsigned char character) { return std::isspace(character) != 0; });
  return token == "" ? std::nullopt : token;
}

std::optional<std::string> find_offline_variable() {
  const char* variable =
      get_environment_variable("HF_HUB_OFFLINE") ? "HF_HUB_OFFLINE" : "TRANSFORMERS_OFFLINE";
  return is_variable_true(variable) ? std::optional<std::string>(variable) : std::nullopt;
}

bool are_symlinks_enabled() { return !is_variable_true("HF_HUB_DISABLE_SYMLINKS"); }

int get_download_timeout() {
  return find_timeout("HF_HUB_DOWNLOAD_TIMEOUT").value_or(default_timeout_seconds);
}

// HF_HUB_DOWNLOAD_TIMEOUT bounds every request.
int get_metadata_timeout() {
  const auto timeout = find_timeout("HF_HUB_ETAG_TIMEOUT");
  if (!timeout) return get_download_timeout();
  return std::min(*timeout, find_timeout("HF_HUB_DOWNLOAD_TIMEOUT").value_or(*timeout));
}

}  // namespace forevec::hub
