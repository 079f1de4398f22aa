#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <string_view>

#include "forevec/types.h"

namespace forevec {

struct ModelDirectory {
  std::filesystem::path path;
  std::string name;    // The Hugging Face id, without a revision. Empty for a local directory.
  std::string commit;  // Empty for a local directory.
};

struct FetchOptions {
  bool update = false;  // Query the hub for the newest commit, even if one is cached.
  Progress progress;

  // Called before the weights are downloaded, with a directory that holds the configuration and the
  // tokenizer. Throws to reject the model. Not called if the weights are cached.
  std::function<void(const std::filesystem::path&)> validate;

  // True if the caller specifies the pooling and so needs no pooling configuration files. Only then
  // is a cached snapshot used when neither the cache nor the hub can list its commit's files.
  bool is_pooling_known = false;
};

// Resolves a directory, `name` or `name@revision`, and downloads the files missing from the Hugging
// Face cache.
ModelDirectory fetch_model(std::string_view model, const FetchOptions& options = {});

}  // namespace forevec
