#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>

#include "base/directory.h"
#include "base/fail.h"
#include "base/file.h"
#include "recipe/saved_embedder.h"

namespace forevec {
namespace {

namespace fs = std::filesystem;

// A generic name such as config.json counts as a user file, unless the directory has weights.
bool is_part_of_embedder(const fs::path& file) {
  const std::string name = file.filename();
  const auto is_one_of = [&](const auto& names) {
    return std::ranges::find(names, name) != names.end();
  };
  const auto has_sibling = [&](const char* sibling_name) {
    return fs::exists(file.parent_path() / sibling_name);
  };
  const bool has_weights =
      has_sibling("model.safetensors") || has_sibling("model.safetensors.index.json");
  if (is_one_of(std::array{"config.json", "model.safetensors.index.json"}) ||
      (name.starts_with("model") && name.ends_with(".safetensors"))) {
    return has_weights;
  }
  if (std::ranges::count(find_tokenizer_files(file.parent_path()), file) > 0)
    return has_weights || has_sibling("adapter_config.json");
  return is_one_of(std::array{"forevec.json", "forevec.safetensors", "adapter_config.json",
                              "adapter_model.safetensors"});
}

void copy_unrelated_files(const fs::path& old_directory, const fs::path& temporary_directory) {
  for (const fs::path& file : fs::directory_iterator(old_directory)) {
    if (is_part_of_embedder(file) || fs::exists(temporary_directory / file.filename())) continue;
    std::error_code error;
    fs::copy(file, temporary_directory / file.filename(),
             fs::copy_options::recursive | fs::copy_options::copy_symlinks, error);
    if (error) fail<Error>("cannot copy {}: {}", file.string(), error.message());
  }
}

}  // namespace

std::vector<fs::path> find_tokenizer_files(const fs::path& directory) {
  std::vector<fs::path> files;
  for (const char* name : {"tokenizer.json", "tokenizer_config.json", "chat_template.jinja",
                           "sentence_bert_config.json"}) {
    if (fs::exists(directory / name)) files.push_back(directory / name);
  }
  return files;
}

void check_destination(const fs::path& directory, bool overwrite) {
  const AtomicDirectory write_probe(directory);
  if (!fs::exists(directory) || (fs::is_directory(directory) && fs::is_empty(directory))) return;
  if (!fs::exists(directory / "forevec.json")) {
    fail("{} exists, and is not a saved embedder: choose a new or empty directory",
         directory.string());
  }
  if (!overwrite) {
    fail("{} already contains an embedder: choose another directory, or pass --overwrite",
         directory.string());
  }
}

void check_not_model_directory(const fs::path& directory, const SavedEmbedder& saved_embedder) {
  if (std::error_code error; fs::equivalent(directory, saved_embedder.model, error)) {
    fail("{} holds the weights that the new embedder needs: choose another directory",
         directory.string());
  }
}

void save_embedder(const fs::path& directory, const SavedEmbedder& saved_embedder, bool overwrite,
                   const std::function<void(const fs::path&)>& add_files) {
  check_not_model_directory(directory, saved_embedder);
  AtomicDirectory output_directory(directory);
  const fs::path& temporary_directory = output_directory.temporary_path();

  write_atomically(temporary_directory / "forevec.json", to_json(saved_embedder).dump(2) + "\n");
  if (const auto tensors =
          collect_fitted_tensors(saved_embedder.recipe, saved_embedder.look_ahead_embeddings);
      !tensors.empty()) {
    write_safetensors(temporary_directory / "forevec.safetensors", tensors);
  }
  for (const fs::path& path : saved_embedder.files) {
    const File file(path);
    write_atomically(temporary_directory / path.filename(),
                     {reinterpret_cast<const char*>(file.map().get()), file.size()});
  }
  if (add_files) add_files(temporary_directory);

  output_directory.commit([&] {
    check_destination(directory, overwrite);
    if (fs::exists(directory)) copy_unrelated_files(directory, temporary_directory);
  });
}

}  // namespace forevec
