#pragma once

#include <filesystem>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "embed/pipeline.h"
#include "recipe/saved_embedder.h"
#include "search/format.h"

// An index stores a saved embedder: everything that determines its vectors except the base model.
namespace forevec::search {

void store_embedder(Database& database, ModelRole role, const Pipeline& pipeline);

// Returns the stored recipe without its fitted tensors.
SavedEmbedder read_stored_recipe(Database& database, ModelRole role = ModelRole::base);

// The aspect that a search by `instruction` uses, if the index has it. Some rows may lack its
// vectors.
std::optional<Aspect> find_aspect(Database& database, const std::string& instruction);

// Indexed by text, then instruction.
using TextVectors = std::vector<std::vector<std::vector<float>>>;
TextVectors embed_texts(const Pipeline& pipeline, std::span<const std::string> texts,
                        const Request& request);

// Lazily loads the model for an index. Thread-safe.
class IndexModel {
 public:
  IndexModel(ModelRole role, Options options) : role_(role), options_(std::move(options)) {}

  // True if the options select a model or recipe, which must then match the index.
  [[nodiscard]] bool has_explicit_options() const;

  // Loads the model that the options select. Default: an encoder for the base role, else the LLM.
  Pipeline load_for_new_index();

  // Loads the pipeline stored in the index. Throws if the options or model files do not match it.
  Pipeline load_for_index(Database& database, const ModelRecord& record);

 private:
  ModelRole role_;
  Options options_;
  std::mutex mutex_;
  // Temporary; read by the model.
  std::shared_ptr<const std::filesystem::path> embedder_directory_;
  std::optional<Pipeline> pipeline_;
  std::string fingerprint_;
};

struct IndexModels {
  // The instruction model takes the hardware settings of `options`, but not its recipe.
  IndexModels(const Options& options, const std::string& instruction_model);

  // The index must have a model in that role.
  Pipeline get_pipeline(Database& database, ModelRole role);

  // Whether a model other than the base model embeds instructions, even if it is not stored yet.
  [[nodiscard]] bool uses_instruction_model(Database& database) const;

  // The model for an instruction that the index does not have yet.
  Pipeline get_instruction_pipeline(Database& database);

  IndexModel base;
  IndexModel instruction;
};

}  // namespace forevec::search
