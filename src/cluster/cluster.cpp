#include "forevec/cluster.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <memory>
#include <ranges>

#include "base/fail.h"
#include "cluster/blend.h"
#include "cluster/cluster_labels.h"
#include "cluster/fit.h"
#include "cluster/grouping.h"
#include "cluster/layout.h"
#include "cluster/non_answers.h"
#include "cluster/saved_clusters.h"
#include "embed/answer_words.h"
#include "embed/embedding_cache.h"
#include "ffi/utf8.h"
#include "math/vectors.h"
#include "recipe/methods.h"

namespace forevec {
namespace {

std::vector<std::string> get_instructions(const SavedClusters& state) {
  return {std::from_range, std::views::transform(state.models, &ClusterModel::instruction)};
}

void check_cluster_count(const DistinctTexts& unique_texts, int cluster_count, bool no_is_answer) {
  constexpr int max_cluster_count = 500;
  if (cluster_count < 1 || cluster_count > max_cluster_count) {
    fail("the number of clusters is {}, but must be from 1 to {}", cluster_count,
         max_cluster_count);
  }
  const auto text_count = std::ranges::count_if(unique_texts.texts, [&](const std::string& text) {
    return !is_non_answer(text, no_is_answer);
  });
  if (cluster_count > text_count) {
    fail("{} clusters cannot be made of {} distinct text{}{}; decrease or omit -k", cluster_count,
         text_count, text_count == 1 ? "" : "s",
         text_count < std::ssize(unique_texts.texts) ? ", excluding non-answers" : "");
  }
}

// Validates the options. Returns the saved clusters, or else an empty model per instruction.
SavedClusters make_initial_state(const DistinctTexts& unique_texts, const ClusterOptions& options) {
  const std::vector<std::string>& instructions = options.request.instructions;
  for (const std::string& instruction : instructions) require_utf8(instruction, "an instruction");
  if (unique_texts.texts.empty()) fail("there is no text to cluster");
  if (!options.save_clusters.empty()) check_clusters_destination(options);

  if (options.clusters.empty()) {
    SavedClusters state{.role = options.request.role,
                        .no_is_answer = std::ranges::any_of(unique_texts.texts, is_bare_yes)};
    if (options.groups) check_cluster_count(unique_texts, *options.groups, state.no_is_answer);
    for (const std::string& instruction : instructions) state.models.push_back({instruction});
    if (state.models.empty()) state.models.emplace_back();
    return state;
  }

  SavedClusters state = read_saved_clusters(options.clusters);
  if (options.groups) fail("saved clusters determine the number of clusters: omit -k");
  if (!instructions.empty() && instructions != get_instructions(state)) {
    fail("{} was saved with the instructions {}: omit -i, or give the same",
         options.clusters.string(), get_instructions(state));
  }
  return state;
}

// A prompt that does not end in an opening quote is continued by arbitrary text, not by an answer.
bool has_answers(const Pipeline& pipeline, const Request& request) try {
  check_answer_count(pipeline, request);
  return std::ranges::all_of(request.instructions, [&](const std::string& instruction) {
    const Recipe& recipe = *pipeline.get_recipe(instruction);
    const Templates& role_templates =
        request.role == Role::query ? recipe.queries : recipe.documents;
    const bool is_plain = instruction.empty() && recipe.instruction.empty();
    return reads_distribution(recipe.readouts) ||
           std::ranges::all_of(is_plain ? role_templates.plain : role_templates.instructed,
                               [](const Template& item) {
                                 return item.pattern.ends_with('"') || item.pattern.ends_with("“");
                               });
  });
} catch (const InputError&) {
  return false;
}

// Whether new clusters are formed from a blend of two readouts.
bool can_blend(const Recipe& recipe, const SavedClusters& state) {
  const bool has_instruction =
      !recipe.instruction.empty() ||
      !std::ranges::all_of(state.models, &std::string::empty, &ClusterModel::instruction);
  return has_instruction && split_answer_readouts(recipe);
}

Embedder make_cluster_embedder(const Embedder& embedder, const SavedClusters& state) {
  Recipe recipe = embedder.pipeline().recipe();
  recipe.default_prompt = state.default_prompt;
  if (state.models[0].attention_weight) recipe = split_answer_readouts(recipe).value_or(recipe);
  return Embedder::from_pipeline(
      std::make_shared<const Pipeline>(embedder.pipeline().with_recipe(std::move(recipe))));
}

std::vector<EmbeddedTexts> embed_distinct(const Embedder& embedder,
                                          const DistinctTexts& unique_texts, Request request) try {
  request.answer_count = 3;
  if (!has_answers(embedder.pipeline(), request)) request.answer_count = 0;
  return embed_with_cache(embedder, unique_texts.texts, request);
} catch (const TextError& error) {
  throw TextError(unique_texts.first_rows[error.index()], error.what());
}

// Reports the progress of a task whose total is unknown.
CancellationCheck make_progress_check(const Progress& progress, std::string_view task) {
  return [&progress, task, call_count = 0]() mutable {
    if (progress) progress(task, call_count++, 0);
  };
}

std::vector<float> compute_map(const Corpus& corpus, int seed,
                               const CancellationCheck& check_cancelled) {
  Random random(seed);
  const Matrix map =
      project_to_2d(center_and_reduce(corpus.points, 64, random), seed, check_cancelled);
  std::vector<int> indices = corpus.distinct.indices_by_row;
  std::ranges::replace(indices, -1, 0);
  return gather_rows(map, indices).values;
}

}  // namespace

void check_clustering(std::span<const std::string> texts, const ClusterOptions& options) {
  make_initial_state(DistinctTexts(texts), options);
}

std::vector<Grouping> cluster(const Embedder& embedder, std::span<const std::string> texts,
                              const ClusterOptions& options) {
  const DistinctTexts unique_texts(texts);
  SavedClusters state = make_initial_state(unique_texts, options);
  if (options.clusters.empty()) {
    state.default_prompt = embedder.pipeline().recipe().default_prompt;
    if (can_blend(embedder.pipeline().recipe(), state)) {
      for (ClusterModel& model : state.models) model.attention_weight = 0;
    }
  }
  const Embedder cluster_embedder = make_cluster_embedder(embedder, state);
  if (options.clusters.empty()) state.fingerprint = cluster_embedder.fingerprint();
  if (state.fingerprint != cluster_embedder.fingerprint()) {
    fail(
        "{} was saved with another model or recipe: omit -m and the recipe's options, or name the "
        "original model",
        options.clusters.string());
  }
  const Progress& progress = options.request.progress;
  std::vector<EmbeddedTexts> embedded = embed_distinct(
      cluster_embedder, unique_texts,
      {.instructions = get_instructions(state), .role = state.role, .progress = progress});

  ClusterMembers answering_texts;
  for (const auto& [index, text] : std::views::enumerate(unique_texts.texts)) {
    if (!is_non_answer(text, state.no_is_answer)) answering_texts.push_back(index);
  }

  for (auto [model, result] : std::views::zip(state.models, embedded)) {
    if (!model.attention_weight) continue;
    if (!model.is_fitted())
      model.attention_weight = choose_attention_weight(result.vectors, answering_texts);
    result.vectors = blend_halves(result.vectors, *model.attention_weight);
  }

  std::vector<Grouping> groupings;
  for (auto [model, result] : std::views::zip(state.models, embedded)) {
    const int saved_cluster_count = model.clusters.size();
    const CancellationCheck check_cancelled = make_progress_check(progress, "Clustering");
    Corpus corpus{unique_texts, std::move(result.vectors), std::move(result.answers)};
    const std::vector<int> leaves =
        fit_model(model, corpus, answering_texts, options, check_cancelled);
    name_new_clusters(model, corpus, leaves, !options.groups, embedder.pipeline(),
                      make_progress_check(progress, "Naming"));

    groupings.push_back(make_grouping(model, corpus, leaves, saved_cluster_count, check_cancelled));
    if (options.map) {
      groupings.back().map =
          compute_map(corpus, options.seed, make_progress_check(progress, "Mapping"));
    }
    for (ClusterModel::Cluster& item : model.clusters) item.size = 0;
    for (const auto& [leaf, row_count] : std::views::zip(leaves, unique_texts.row_counts)) {
      model.clusters[model.leaves[leaf].cluster].size += row_count;
    }
  }
  if (!options.save_clusters.empty()) write_saved_clusters(options, embedder, state, groupings);
  return groupings;
}

}  // namespace forevec
