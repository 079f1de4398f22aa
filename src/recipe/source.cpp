#include "recipe/source.h"

#include <string>

#include "base/fail.h"
#include "base/weight_formats.h"
#include "model/model.h"
#include "recipe/saved_embedder.h"
#include "tokenizer/tokenizer.h"

namespace forevec {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view default_commit = "a10cc1512eabd3dde888204e902eca88bddb4951";

// Either file marks an adapter, so that an incomplete adapter is an error rather than a fallback to
// the base model.
bool has_adapter(const fs::path& directory) {
  return fs::exists(directory / "adapter_config.json") ||
         fs::exists(directory / "adapter_model.safetensors");
}

bool has_weights(const fs::path& directory) {
  return fs::exists(directory / "model.safetensors") ||
         fs::exists(directory / "model.safetensors.index.json");
}

void require_unambiguous(const fs::path& directory) {
  require_weights_or_adapter(directory.string(),
                             [&](const char* file) { return fs::exists(directory / file); });
}

void check_configuration(const fs::path& directory) {
  if (has_adapter(directory)) {
    read_adapter_base(directory);
  } else if (fs::exists(directory / "config.json")) {
    read_model_config(directory);
  }
}

void check_configuration_and_tokenizer(const fs::path& directory) {
  check_configuration(directory);
  // An adapter or a saved embedder may use the base model's tokenizer.
  if (!has_adapter(directory) && fs::exists(directory / "config.json"))
    const Tokenizer tokenizer(directory);
}

// Fetches the base model named by a file in `directory`. A relative path is resolved against
// `directory`.
ModelDirectory fetch_base_model(const fs::path& directory, const AdapterBase& base,
                                const FetchOptions& options) {
  if (base.name.empty()) {
    fail("{} has no model weights and names no base model: give \"model\" in a forevec.json there",
         directory.string());
  }
  if (fs::is_directory(directory / base.name)) return fetch_model((directory / base.name).string());
  return fetch_model(base.revision.empty() ? base.name : base.name + "@" + base.revision, options);
}

}  // namespace

ModelSource fetch_model_source(const Options& options) {
  FetchOptions fetch_options{options.update, options.progress, check_configuration_and_tokenizer};
  fetch_options.is_pooling_known = options.model.empty() || options.recipe.method.has_value();
  const std::string default_model = fmt::format("{}@{}", default_model_id, default_commit);
  ModelSource source;
  source.requested =
      fetch_model(options.model.empty() ? default_model : options.model, fetch_options);
  source.model = source.requested;
  fetch_options.is_pooling_known = true;  // A base model does not determine the pooling.

  std::optional<AdapterBase> saved_base;
  if (const fs::path& directory = source.requested.path; fs::exists(directory / "forevec.json")) {
    const SavedEmbedder saved_embedder = read_saved_embedder(directory);
    source.saved_recipe = saved_embedder.recipe;
    source.look_ahead_embeddings = saved_embedder.look_ahead_embeddings;
    if (!has_adapter(directory) && !has_weights(directory) &&
        !fs::exists(directory / "config.json")) {
      source.model =
          fetch_base_model(directory, {saved_embedder.model, saved_embedder.commit}, fetch_options);
    } else if (!saved_embedder.model.empty()) {
      saved_base = {saved_embedder.model, saved_embedder.commit};
    }
  }

  const fs::path& directory = source.model.path;
  const bool has_tokenizer = fs::exists(directory / "tokenizer.json");
  if (has_tokenizer) fetch_options.validate = check_configuration;
  source.base = source.model;
  if (has_adapter(directory)) {
    require_unambiguous(directory);
    source.adapter = directory;
    source.base = fetch_base_model(directory, saved_base.value_or(read_adapter_base(directory)),
                                   fetch_options);
    if (!saved_base) require_unambiguous(source.base.path);
  }
  source.tokenizer = has_tokenizer ? directory : source.base.path;
  return source;
}

}  // namespace forevec
