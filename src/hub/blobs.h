#pragma once

#include <filesystem>
#include <string>

#include "hub/client.h"

namespace forevec::hub {

// Downloads and verifies a file into blobs/ of a repository's cache directory, and links it into
// snapshots/. The layout and the lock are those of huggingface_hub.
void add_to_snapshot(HubClient& client, const std::filesystem::path& repository_directory,
                     const std::string& commit, const std::string& file_name);

}  // namespace forevec::hub
