#pragma once

#include <filesystem>
#include <optional>
#include <string>

// The environment variables of Python's huggingface_hub, with its defaults and order of precedence.
namespace forevec::hub {

std::filesystem::path get_cache_directory();

// Returns HF_ENDPOINT or the default URL, without a trailing slash.
std::string get_endpoint();

std::optional<std::string> find_token();

// Returns the name of the variable that enables offline mode, if any.
std::optional<std::string> find_offline_variable();

bool are_symlinks_enabled();

// These return the idle timeout of a request, in seconds.
int get_download_timeout();
int get_metadata_timeout();

}  // namespace forevec::hub
