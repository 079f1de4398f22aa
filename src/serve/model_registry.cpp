#include "serve/model_registry.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <ranges>

#include "recipe/sentence_transformers.h"
#include "rerank/rerank_pipeline.h"
#include "serve/http_error.h"

namespace forevec::serve {
namespace {

template <class Entry>
std::string join_names(const std::vector<Entry>& entries) {
  return fmt::to_string(fmt::join(std::views::transform(entries, &Entry::name), ", "));
}

}  // namespace

ModelRegistry::ModelRegistry(const Settings& settings) {
  load_models(settings);
  add_aliases(settings);

  // Prepares every layer, because a request may select any and must not wait for weights to load.
  for (const Pipeline& pipeline : get_pipelines()) {
    pipeline.engine().prepare(pipeline.config().layer_count());
  }
  for (const ServedModel& served_model : embedders_)
    static_cast<void>(served_model.pipeline.compute_fingerprint());
}

void ModelRegistry::load_models(const Settings& settings) {
  Options options = settings.options;
  const bool has_index = !settings.index_path.empty();
  if (has_index && !std::filesystem::exists(settings.index_path)) {
    fail("there is no index at {}; create it with `forevec index`", settings.index_path);
  }
  const bool uses_default_model =
      settings.models.empty() && settings.rerankers.empty() && !has_index;
  for (const std::string& model :
       uses_default_model ? std::vector<std::string>(1) : settings.models) {
    options.model = model;
    const Pipeline pipeline(options);
    if (pipeline.recipe().method == reranker_method) {
      add_reranker({model, Reranker(options)});
    } else {
      add_model({model.empty() ? pipeline.name() : model, pipeline, settings.instruction});
    }
  }
  options.model.clear();
  if (!settings.models.empty()) options.recipe = {};

  if (has_index) {
    const Pipeline pipeline =
        search_service_.emplace(settings.index_path, options).get_embedder().pipeline();
    add_model({"index", pipeline, embedders_.empty() ? settings.instruction : ""});
    options.recipe = {};
  }
  for (const std::string& model : settings.rerankers) {
    options.model = model;
    add_reranker({model, Reranker(options)});
  }
}

void ModelRegistry::add_aliases(const Settings& settings) {
  if (embedders_.empty()) {
    if (!settings.instruction.empty() || !settings.aliases.empty()) {
      fail("--instruction and --alias need an embedding model, but only rerankers are served");
    }
    const Reranker default_reranker = rerankers_.front().reranker;
    for (const std::string& name : settings.served_names) add_reranker({name, default_reranker});
    return;
  }
  const Pipeline default_pipeline = get_default_model().pipeline;
  add_model({"default", default_pipeline, settings.instruction});
  for (const std::string& name : settings.served_names)
    add_model({name, default_pipeline, settings.instruction});
  for (const Alias& alias : settings.aliases)
    add_model({alias.name, default_pipeline, alias.instruction});
}

void ModelRegistry::check_new_name(const std::string& name) const {
  if (name.empty()) fail("a served name is empty");
  if (std::ranges::contains(embedders_, name, &ServedModel::name) ||
      std::ranges::contains(rerankers_, name, &ServedReranker::name)) {
    fail("the name {:?} is served twice; give each model and alias a unique name", name);
  }
}

void ModelRegistry::add_model(ServedModel served_model) {
  check_new_name(served_model.name);
  if (!served_model.instruction.empty())
    served_model.pipeline.check_instruction(served_model.instruction, served_model.role);
  embedders_.push_back(std::move(served_model));
}

void ModelRegistry::add_reranker(ServedReranker served_model) {
  check_new_name(served_model.name);
  rerankers_.push_back(std::move(served_model));
}

const ServedModel& ModelRegistry::get_default_model() const {
  if (embedders_.empty()) {
    throw_http_error(HttpStatus::not_found,
                     "only rerankers are served; start the server with -m EMBEDDING_MODEL");
  }
  return embedders_.front();
}

std::vector<Pipeline> ModelRegistry::get_pipelines() const {
  std::vector<Pipeline> pipelines;
  for (const ServedModel& served_model : embedders_) pipelines.push_back(served_model.pipeline);
  for (const ServedReranker& served_model : rerankers_) {
    pipelines.push_back(served_model.reranker.get_pipeline().get_model());
  }
  return pipelines;
}

std::string ModelRegistry::format_names() const {
  std::string name_list = join_names(embedders_);
  if (!embedders_.empty() && !rerankers_.empty()) name_list += ", ";
  return name_list + join_names(rerankers_);
}

const ServedReranker& ModelRegistry::get_reranker(std::string_view name) const {
  if (rerankers_.empty()) {
    throw_http_error(HttpStatus::not_found,
                     "no reranker is served; start the server with --reranker MODEL");
  }
  if (name.empty() || name == "default") return rerankers_.front();
  const auto iterator = std::ranges::find(rerankers_, name, &ServedReranker::name);
  if (iterator != rerankers_.end()) return *iterator;
  throw_http_error(HttpStatus::not_found,
                   "the reranker {:?} is not served; the served names are: default, {}",
                   name.substr(0, 200), join_names(rerankers_));
}

ServedModel ModelRegistry::resolve_name(std::string_view full_name) const {
  if (full_name.empty() || embedders_.empty()) return get_default_model();
  std::string_view name = full_name;
  auto iterator = std::ranges::find(embedders_, name, &ServedModel::name);
  const auto try_strip_suffix = [&](std::string_view suffix) {
    if (iterator != embedders_.end() || !name.ends_with(suffix)) return false;
    name.remove_suffix(suffix.size());
    iterator = std::ranges::find(embedders_, name, &ServedModel::name);
    return true;
  };
  try_strip_suffix(":latest");
  Role role = Role::unspecified;
  if (try_strip_suffix(":query")) {
    role = Role::query;
  } else if (try_strip_suffix(":document")) {
    role = Role::document;
  }
  if (iterator == embedders_.end()) {
    throw_http_error(HttpStatus::not_found,
                     "the model {:?} is not served; the served names are: {}",
                     full_name.substr(0, 200), join_names(embedders_));
  }
  ServedModel served_model = *iterator;
  served_model.role = role;
  return served_model;
}

}  // namespace forevec::serve
