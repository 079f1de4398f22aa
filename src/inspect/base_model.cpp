#include "inspect/base_model.h"

#include <array>
#include <filesystem>
#include <string>
#include <utility>

#include "base/fail.h"
#include "recipe/saved_embedder.h"
#include "runtime/loaded_model.h"

namespace forevec {
namespace {

// Returns the base model in --model syntax, or "" unless the embedder is an adapter or is saved
// with its own weights.
std::string get_base_model_name(const Pipeline& pipeline) {
  const ModelSource& source = pipeline.loaded_model().source;
  SavedEmbedder saved_embedder;
  if (source.base.path != source.model.path) {
    saved_embedder = pipeline.to_saved_embedder();
  } else if (source.saved_recipe && source.model.path == source.requested.path) {
    saved_embedder = read_saved_embedder(source.requested.path);
    if (saved_embedder.model.empty()) fail("forevec.json does not name it as \"model\"");
  } else {
    return "";
  }
  if (const auto directory = source.requested.path / saved_embedder.model;
      std::filesystem::is_directory(directory)) {
    return std::filesystem::canonical(directory).string();
  }
  return saved_embedder.commit.empty() ? saved_embedder.model
                                       : saved_embedder.model + "@" + saved_embedder.commit;
}

Recipe strip_trained_parts(const Recipe& recipe) {
  std::vector<Readout> readouts;
  int max_tokens = recipe.max_tokens;
  for (const Readout& readout : recipe.readouts) {
    // Keeps the truncation point of long texts unchanged.
    if (readout.positions >= Positions::look_ahead)
      max_tokens = recipe.max_tokens - recipe.look_ahead_count;
    readouts.push_back(
        {readout.site, readout.layers,
         readout.positions >= Positions::anchor ? Positions::last : readout.positions});
  }
  Recipe result = replace_readouts(recipe, std::move(readouts));
  result.look_ahead_count = 0;
  result.max_tokens = max_tokens;
  return result;
}

}  // namespace

std::optional<Pipeline> load_base_pipeline(const Pipeline& pipeline, Options options) {
  const Recipe& recipe = pipeline.recipe();
  options.model = get_base_model_name(pipeline);
  if (options.model.empty()) {
    const ModelSource& source = pipeline.loaded_model().source;
    if (!source.saved_recipe ||
        collect_fitted_tensors(recipe, source.look_ahead_embeddings).empty())
      return std::nullopt;
    return pipeline.with_recipe(strip_trained_parts(recipe));
  }

  options.recipe = {.method = "last"};  // The base model need not define a pooling method.
  const Pipeline base_pipeline(options);
  const auto get_shape = [](const ModelConfig& model_config) {
    return std::array{model_config.vocab_size, model_config.hidden_size, model_config.layer_count(),
                      model_config.head_count};
  };
  if (get_shape(base_pipeline.config()) != get_shape(pipeline.config())) {
    fail("{} has a different shape from {}", base_pipeline.name(), pipeline.name());
  }
  return base_pipeline.with_recipe(strip_trained_parts(recipe));
}

}  // namespace forevec
