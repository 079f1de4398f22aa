#include "hub/hub.h"

#include <unistd.h>

#include <algorithm>
#include <optional>
#include <sstream>
#include <utility>
#include <vector>

#include "base/directory.h"
#include "base/fail.h"
#include "base/file.h"
#include "base/json.h"
#include "hub/blobs.h"
#include "hub/client.h"
#include "hub/files.h"
#include "hub/settings.h"

namespace forevec {
namespace {

namespace fs = std::filesystem;
using hub::Listing;

bool is_commit_hash(std::string_view text) {
  return text.size() == 40 && text.find_first_not_of("0123456789abcdef") == std::string::npos;
}

// Names and revisions become paths in the cache, so only characters that the hub allows are
// accepted.
bool is_hub_path(std::string_view text) {
  const auto is_allowed = [](unsigned char character) {
    return hub::is_unreserved(character) || character == '/';
  };
  return !text.empty() && text.size() <= 200 && std::ranges::all_of(text, is_allowed) &&
         !text.starts_with('/') && !text.starts_with('.') && !text.ends_with('/') &&
         !text.contains("..");
}

void write_cache_file(const fs::path& path, std::string_view text) {
  fs::create_directories(path.parent_path());
  write_atomically(path, text);
}

std::optional<std::string> read_ref(const fs::path& path) {
  if (!fs::is_regular_file(path)) return std::nullopt;
  std::string commit = read_file(path, Json::max_size).substr(0, 40);
  return is_commit_hash(commit) ? std::optional(std::move(commit)) : std::nullopt;
}

// One repository in the Hugging Face cache.
class CachedRepository {
 public:
  CachedRepository(std::string name, const FetchOptions& options)
      : name_(std::move(name)), options_(options) {
    std::string directory = "models--" + name_;
    if (const auto slash_offset = directory.find('/'); slash_offset != std::string::npos) {
      directory.replace(slash_offset, 1, "--");
    }
    repository_directory_ = hub::get_cache_directory() / directory;
  }

  ModelDirectory fetch(const std::string& revision) {
    const std::optional<std::string> cached_commit = find_cached_commit(revision);
    const bool uses_cached_commit = cached_commit && (is_commit_hash(revision) || !options_.update);
    const std::optional<Listing> cached_listing =
        uses_cached_commit ? read_cached_listing(*cached_commit) : std::nullopt;
    const Listing listing = cached_listing
                                ? *cached_listing
                                : fetch_listing(uses_cached_commit ? *cached_commit : revision);

    download_missing_files(listing);
    // Update the refs last, so that a failed update leaves them at a complete commit.
    if (!is_commit_hash(revision)) write_refs(revision, listing.commit, !uses_cached_commit);
    return {.path = get_snapshot_path(listing.commit), .name = name_, .commit = listing.commit};
  }

 private:
  [[nodiscard]] fs::path get_snapshot_path(const std::string& commit) const {
    return repository_directory_ / "snapshots" / commit;
  }
  [[nodiscard]] fs::path get_listing_path(const std::string& commit) const {
    return repository_directory_ / "forevec" / (commit + ".txt");
  }

  [[nodiscard]] fs::path get_shared_ref_path(const std::string& revision) const {
    return repository_directory_ / "refs" / revision;
  }

  // Python's client updates the shared ref whenever it finds a newer commit, so forevec keeps a
  // separate ref. It is under refs/, so that `hf cache prune` keeps its snapshot. No branch name
  // starts with a dot.
  [[nodiscard]] fs::path get_pinned_ref_path(const std::string& revision) const {
    return repository_directory_ / "refs" / ".forevec" / revision;
  }

  [[nodiscard]] std::optional<std::string> find_cached_commit(const std::string& revision) const {
    if (is_commit_hash(revision)) return revision;
    return read_ref(get_pinned_ref_path(revision)).or_else([&] {
      return read_ref(get_shared_ref_path(revision));
    });
  }

  void write_refs(const std::string& revision, const std::string& commit,
                  bool is_latest_commit) const {
    if (is_latest_commit && read_ref(get_shared_ref_path(revision)) != commit) {
      write_cache_file(get_shared_ref_path(revision), commit);
    }
    if (read_ref(get_pinned_ref_path(revision)) == commit) return;
    try {
      write_cache_file(get_pinned_ref_path(revision), commit);
    } catch (const std::runtime_error&) {
      if (is_latest_commit) throw;  // Otherwise the cache is complete and may be read-only.
    }
  }

  hub::HubClient& get_client() {
    if (!client_) client_.emplace(name_, options_.progress);
    return *client_;
  }

  // A snapshot does not record which files are missing, and a missing modules.json would change the
  // pooling. It is therefore checked against the commit's file list, as cached by forevec or by
  // Python's client.
  [[nodiscard]] std::optional<Listing> read_cached_listing(const std::string& commit) const {
    Listing listing{.commit = commit};
    if (fs::exists(get_listing_path(commit))) {
      std::istringstream lines(read_file(get_listing_path(commit), Json::max_size));
      for (std::string file; std::getline(lines, file);) listing.files.push_back(file);
      return listing;
    }
    try {
      const Json tree = Json::read(repository_directory_ / "trees" / (commit + ".json"));
      if (tree.get<int>("format_version") != 1) return std::nullopt;
      for (const auto& [file, details] : tree.at("files").members()) listing.files.push_back(file);
      return listing;
    } catch (const InputError&) {
      return std::nullopt;
    }
  }

  // Lists a snapshot's files, if it has all that Transformers needs and `is_pooling_known` is set.
  [[nodiscard]] std::optional<Listing> list_sufficient_snapshot(const std::string& commit) const {
    const fs::path directory = get_snapshot_path(commit);
    const auto has_file = [&](const char* file) { return fs::exists(directory / file); };
    if (!options_.is_pooling_known || !has_file("config.json") || !has_file("tokenizer.json") ||
        !has_file("tokenizer_config.json")) {
      return std::nullopt;
    }
    Listing listing{.commit = commit};
    for (const auto& entry : fs::recursive_directory_iterator(directory)) {
      listing.files.push_back(entry.path().lexically_relative(directory));
    }
    return listing;
  }

  Listing fetch_listing(const std::string& revision) {
    const bool is_unverified = is_commit_hash(revision) && fs::exists(get_snapshot_path(revision));
    const auto fallback_listing = is_unverified ? list_sufficient_snapshot(revision) : std::nullopt;
    const auto get_error_hint = [&] {
      return "The hub's file list is required to check whether the cached copy is complete, "
             "including its pooling configuration. Run once online, set the pooling with --method, "
             "or, if the copy is complete, pass its directory as the model: " +
             get_snapshot_path(revision).string();
    };
    if (const auto offline_variable = hub::find_offline_variable()) {
      if (fallback_listing) return *fallback_listing;
      if (is_unverified)
        fail("cannot check {}, as {} is set. {}", name_, *offline_variable, get_error_hint());
      if (options_.update) fail("cannot update {}, as {} is set", name_, *offline_variable);
      fail("{} is neither a directory nor a cached model, and {} is set", name_, *offline_variable);
    }
    Listing listing;
    try {
      listing = get_client().fetch_listing(revision, !fallback_listing);
    } catch (const Error& error) {
      if (fallback_listing) return *fallback_listing;
      if (!is_unverified) throw;
      fail<Error>("{}. {}", error.what(), get_error_hint());
    }
    if (!is_commit_hash(listing.commit) ||
        (is_commit_hash(revision) && listing.commit != revision)) {
      fail<Error>("the hub returned an unexpected commit for {}@{}", name_, revision);
    }
    save_listing(listing);
    return listing;
  }

  void save_listing(const Listing& listing) const {
    std::error_code ignored_error;
    fs::create_directories(repository_directory_, ignored_error);
    if (access(repository_directory_.c_str(), W_OK) != 0)
      return;  // A read-only cache may still be complete.
    std::string lines;
    for (const std::string& file : listing.files) lines += file + '\n';
    // Python's cache scan expects this directory in every repository.
    fs::create_directories(repository_directory_ / "snapshots");
    write_cache_file(get_listing_path(listing.commit), lines);
  }

  void download_missing_files(const Listing& listing) {
    const fs::path directory = get_snapshot_path(listing.commit);
    const FetchFile fetch_file = [&](const std::string& file) {
      if (!fs::exists(directory / file)) download_file(listing.commit, file);
      return directory / file;
    };
    std::vector<std::string> missing_files = fetch_configuration(name_, listing.files, fetch_file);
    std::erase_if(missing_files,
                  [&](const std::string& file) { return fs::exists(directory / file); });
    if (!missing_files.empty() && options_.validate) options_.validate(directory);
    for (const std::string& file : missing_files) download_file(listing.commit, file);
  }

  void download_file(const std::string& commit, const std::string& file) {
    if (const auto offline_variable = hub::find_offline_variable()) {
      fail("the cached copy of {} lacks {}, and {} is set. Run once without it", name_, file,
           *offline_variable);
    }
    hub::add_to_snapshot(get_client(), repository_directory_, commit, file);
  }

  std::string name_;
  const FetchOptions& options_;
  std::optional<hub::HubClient> client_;  // Created by the first request.
  fs::path repository_directory_;
};

}  // namespace

ModelDirectory fetch_model(std::string_view model, const FetchOptions& options) {
  std::error_code ignored_error;
  const fs::file_status status = fs::status(model, ignored_error);
  if (fs::is_directory(status)) return {.path = model};
  if (fs::exists(status)) {
    fail("{} is a file. A model is a directory with config.json and safetensors weights, not GGUF",
         model);
  }

  const std::size_t separator_offset = model.find('@');
  const std::string name(model.substr(0, separator_offset));
  const std::string revision(
      separator_offset == std::string::npos ? "main" : model.substr(separator_offset + 1));
  if (!is_hub_path(name) || std::ranges::count(name, '/') > 1) {
    fail("there is no directory {}, and that is not a Hugging Face id such as owner/name", model);
  }
  if (!is_hub_path(revision)) fail("\"{}\" is not a branch, tag or commit of {}", revision, name);

  try {
    return CachedRepository(name, options).fetch(revision);
  } catch (const fs::filesystem_error& error) {
    fail<Error>("cannot use {}: {}. Set HF_HOME to change the cache directory",
                error.path1().string(), error.code().message());
  }
}

}  // namespace forevec
