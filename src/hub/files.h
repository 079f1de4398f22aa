#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <vector>

namespace forevec {

// Downloads `file` into the snapshot if it is missing, and returns its path.
using FetchFile = std::function<std::filesystem::path(const std::string& file)>;

// Fetches the configuration and tokenizer files among a repository's `files`, and returns the
// weight files that the model needs. Throws if the weights have an unsupported format.
std::vector<std::string> fetch_configuration(const std::string& name,
                                             const std::vector<std::string>& files,
                                             const FetchFile& fetch_file);

}  // namespace forevec
