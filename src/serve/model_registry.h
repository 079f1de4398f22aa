#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "embed/pipeline.h"
#include "forevec/reranker.h"
#include "serve/search.h"
#include "serve/settings.h"

namespace forevec::serve {

// The pipeline and defaults for one model name. Each request modifies its own copy.
struct ServedModel {
  std::string name;
  Pipeline pipeline;
  std::string instruction;
  Role role = Role::unspecified;
};

struct ServedReranker {
  std::string name;
  Reranker reranker;
};

// Immutable list of the served model names and aliases.
class ModelRegistry {
 public:
  // Loads the models and prepares all their layers. Call it on the inference thread.
  explicit ModelRegistry(const Settings& settings);

  // Empty if only rerankers are served, in which case `get_default_model` throws.
  [[nodiscard]] const std::vector<ServedModel>& get_embedders() const { return embedders_; }
  [[nodiscard]] const ServedModel& get_default_model() const;
  [[nodiscard]] const std::vector<ServedReranker>& get_rerankers() const { return rerankers_; }

  // The pipelines of all embedders and rerankers.
  [[nodiscard]] std::vector<Pipeline> get_pipelines() const;

  // Null without an index.
  [[nodiscard]] const SearchService* get_search_service() const {
    return search_service_ ? &*search_service_ : nullptr;
  }

  [[nodiscard]] std::string format_names() const;

  // `name` may end in ":query" or ":document", then ":latest". An empty name selects the first
  // model. Throws for an unknown name.
  [[nodiscard]] ServedModel resolve_name(std::string_view name) const;

  // An empty name or "default" selects the first reranker. Throws for an unknown name.
  [[nodiscard]] const ServedReranker& get_reranker(std::string_view name) const;

 private:
  void load_models(const Settings& settings);
  void add_aliases(const Settings& settings);
  void check_new_name(const std::string& name) const;
  void add_model(ServedModel served_model);
  void add_reranker(ServedReranker served_model);

  std::vector<ServedModel> embedders_;
  std::vector<ServedReranker> rerankers_;
  std::optional<SearchService> search_service_;
};

}  // namespace forevec::serve
