#include "hub/files.h"

#include <set>

#include "base/fail.h"
#include "base/json.h"
#include "base/weight_formats.h"

namespace forevec {
namespace {

constexpr auto config_files = {"config.json",
                               "tokenizer.json",
                               "tokenizer_config.json",
                               "chat_template.jinja",
                               "adapter_config.json",
                               "forevec.json",
                               "sentence_bert_config.json",
                               "config_sentence_transformers.json"};
constexpr auto weight_files = {"model.safetensors", "adapter_model.safetensors",
                               "forevec.safetensors"};

class ModelFileSelector {
 public:
  ModelFileSelector(const std::string& name, const std::vector<std::string>& files,
                    const FetchFile& fetch_file)
      : name_(name), files_(files.begin(), files.end()), fetch_file_(fetch_file) {
    // Drop paths that would escape the snapshot directory.
    std::erase_if(files_, [](const std::string& file) {
      return file.starts_with('/') || file.contains("..");
    });
  }

  std::vector<std::string> select_files() {
    if (!has_file("config.json") && !has_file("modules.json") && !has_file("adapter_config.json") &&
        !has_file("forevec.json")) {
      reject_unsupported_formats("");
      fail("{} has no config.json, so it is not a model in Transformers' format", name_);
    }
    require_weights_or_adapter(name_, [&](const char* file) { return has_file(file); });
    add_directory("");
    if (has_file("modules.json")) {
      for (const Json& module : Json::read(fetch_file_("modules.json")).items()) {
        const auto directory = module.get<std::string>("path", "");
        if (!directory.empty()) add_directory(directory + "/");
      }
    }
    return {required_files_.begin(), required_files_.end()};
  }

 private:
  [[nodiscard]] bool has_file(const std::string& file) const { return files_.contains(file); }

  void add_directory(const std::string& directory) {
    for (const char* file : config_files) {
      if (has_file(directory + file)) fetch_file_(directory + file);
    }
    for (const char* file : weight_files) {
      if (has_file(directory + file)) required_files_.insert(directory + file);
    }
    const std::string index_file = directory + "model.safetensors.index.json";
    const bool has_single_weight_file = has_file(directory + "model.safetensors");
    if (!has_single_weight_file && has_file(index_file)) add_shards(directory, index_file);

    const bool has_weights = has_single_weight_file || has_file(index_file) ||
                             has_file(directory + "adapter_model.safetensors");
    // Neither a saved embedder nor a pooling module needs weights.
    if (has_weights ||
        (directory.empty() && !has_file("config.json") && !has_file("adapter_config.json")))
      return;
    reject_unsupported_formats(directory);
    if (directory.empty()) fail("{} has no weights in model.safetensors", name_);
  }

  void add_shards(const std::string& directory, const std::string& index_file) {
    for (const auto& [tensor, shard] :
         Json::read(fetch_file_(index_file)).at("weight_map").members()) {
      const std::string file = directory + shard.as<std::string>();
      if (!has_file(file) || !file.ends_with(".safetensors")) {
        shard.reject("names no safetensors file of " + name_);
      }
      required_files_.insert(file);
    }
  }

  void reject_unsupported_formats(const std::string& directory) const {
    std::vector<std::string> directory_files;
    for (const std::string& file : files_) {
      if (file.starts_with(directory)) directory_files.push_back(file);
    }
    reject_unsupported_weight_formats(name_, directory_files);
  }

  const std::string& name_;
  std::set<std::string> files_;
  const FetchFile& fetch_file_;
  std::set<std::string> required_files_;
};

}  // namespace

std::vector<std::string> fetch_configuration(const std::string& name,
                                             const std::vector<std::string>& files,
                                             const FetchFile& fetch_file) {
  return ModelFileSelector(name, files, fetch_file).select_files();
}

}  // namespace forevec
