#include "embed/describe.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/digest.h"
#include "base/fail.h"
#include "base/json.h"
#include "recipe/enum_names.h"
#include "recipe/saved_embedder.h"
#include "runtime/loaded_model.h"

namespace forevec {
namespace {

using nlohmann::ordered_json;

std::string get_model_origin(const ModelDirectory& directory) {
  return directory.name.empty() ? std::filesystem::weakly_canonical(directory.path).string()
                                : directory.name;
}

bool uses_chat_template(const Templates& templates) {
  return std::ranges::any_of(templates.plain, &Template::is_chat) ||
         std::ranges::any_of(templates.instructed, &Template::is_chat);
}

// A saved embedder refers to the model's files by path, or copies them.
void require_unchanged_files(const LoadedModel& loaded_model, const Recipe& recipe) {
  const ModelSource& source = loaded_model.source;
  const bool has_chat_prompt =
      uses_chat_template(recipe.documents) || uses_chat_template(recipe.queries);
  if (load_model(source.base.path, source.adapter).weights->compute_digest() !=
          loaded_model.model.weights->compute_digest() ||
      Tokenizer(source.tokenizer).digest() != loaded_model.tokenizer.digest() ||
      (has_chat_prompt && ChatTemplate(source.tokenizer).compute_digest() !=
                              loaded_model.get_chat_template().compute_digest())) {
    fail<Error>("the files of {} changed after the model was loaded; load it again",
                loaded_model.name);
  }
}

}  // namespace

// `max_tokens` and `overflow` are excluded: they affect how much of a text is read, not the vector
// space.
std::string Pipeline::compute_fingerprint() const {
  ordered_json recipe_json = to_json({.recipe = *recipe_});
  for (const char* key : {"format", "max_tokens", "overflow"}) recipe_json.erase(key);
  if (!recipe_->dimensions) recipe_json.erase("shortening");

  std::string hash_input = model_->get_digest() + serialize_json(recipe_json, -1);
  for (const NamedTensor& tensor :
       collect_fitted_tensors(*recipe_, model_->source.look_ahead_embeddings)) {
    hash_input += compute_digest(std::as_bytes(tensor.values));
  }
  if (uses_chat_template(recipe_->documents) || uses_chat_template(recipe_->queries)) {
    hash_input += model_->get_chat_template().compute_digest();
  }
  return compute_digest(hash_input);
}

SavedEmbedder Pipeline::to_saved_embedder() const {
  require_unchanged_files(*model_, *recipe_);
  const ModelSource& source = model_->source;
  SavedEmbedder saved_embedder{get_model_origin(source.base), source.base.commit, *recipe_,
                               source.look_ahead_embeddings};
  if (source.adapter) {
    saved_embedder.files = {*source.adapter / "adapter_config.json",
                            *source.adapter / "adapter_model.safetensors"};
  }
  if (source.tokenizer == source.base.path) return saved_embedder;
  for (const auto& file : find_tokenizer_files(source.tokenizer))
    saved_embedder.files.push_back(file);
  return saved_embedder;
}

std::string describe_hardware(const Pipeline& pipeline) {
  const std::string& fallback_reason = pipeline.loaded_model().device.fallback_reason;
  return pipeline.engine().describe_hardware() +
         (fallback_reason.empty() ? "" : "; " + fallback_reason);
}

ordered_json describe_pipeline(const Pipeline& pipeline) {
  const LoadedModel& model = pipeline.loaded_model();
  const std::string& commit = model.source.requested.commit;
  const ModelDirectory& directory = model.source.model;
  return {{"model", pipeline.name()},
          {"commit", commit.empty() ? ordered_json() : ordered_json(commit)},
          {"family", pipeline.config().family},
          {"layers", pipeline.config().layer_count()},
          {"context", pipeline.config().max_position_embeddings},
          {"method", pipeline.recipe().method},
          {"dimensions", pipeline.dimensions()},
          {"fingerprint", pipeline.compute_fingerprint()},
          {"precision", get_enum_name(model.precision)},
          {"device", model.device.name()},
          {"hardware", describe_hardware(pipeline)},
          {"threads", model.thread_count},
          {"recipe", to_json({get_model_origin(directory), directory.commit, pipeline.recipe()})}};
}

std::string Pipeline::describe() const { return serialize_json(describe_pipeline(*this), 2); }

}  // namespace forevec
