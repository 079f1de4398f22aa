#include "tune/tune.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <memory>
#include <numeric>
#include <utility>

#include "base/fail.h"
#include "eval/evaluation_config.h"
#include "ffi/utf8.h"
#include "math/pca.h"
#include "recipe/dense.h"
#include "recipe/saved_embedder.h"
#include "tune/data.h"
#include "tune/greedy_search.h"

namespace forevec {
namespace {

constexpr std::string_view default_template = "own";

// A named template and a pipeline that reads every layer with it.
struct TemplatePipeline {
  std::string name;
  Pipeline pipeline;
};

// A recipe drops --dimensions if it equals its full width, but other candidates may be wider.
std::optional<int> get_target_dimensions(const Pipeline& initial_pipeline,
                                         const TuneOptions& options) {
  const std::optional<int> requested_dimensions = options.embedder.recipe.dimensions;
  return requested_dimensions ? requested_dimensions : initial_pipeline.recipe().dimensions;
}

// The value site and templates that end with the text use mean pooling over all positions.
Positions choose_positions(Site site, const Recipe& recipe, const Pipeline& initial_pipeline,
                           const TuneOptions& options) {
  const Readout& initial_readout = initial_pipeline.recipe().readouts.front();
  const bool is_default_template = recipe.documents == initial_pipeline.recipe().documents;
  if (options.embedder.recipe.positions || (is_default_template && site == initial_readout.site))
    return initial_readout.positions;
  if (site == Site::value) return Positions::all;
  if (is_default_template) return initial_readout.positions;
  const auto& [plain_templates, instructed_templates] = recipe.documents;
  const Template& prompt_template =
      plain_templates.empty() ? instructed_templates.front() : plain_templates.front();
  return prompt_template.pattern.ends_with(text_placeholder) && !prompt_template.is_chat
             ? Positions::all
             : Positions::last;
}

Pipeline make_all_layers_pipeline(const Recipe& recipe, const Pipeline& initial_pipeline,
                                  const TuneOptions& options) {
  const RecipeOptions& overrides = options.embedder.recipe;
  const Readout& initial_readout = initial_pipeline.recipe().readouts.front();
  std::vector<int> layers(initial_pipeline.config().layer_count());
  std::ranges::iota(layers, 0);

  std::vector<Readout> readouts;
  for (const Site site : {Site::aligned, Site::hidden, Site::value, Site::attention}) {
    if (overrides.site && site != initial_readout.site) continue;
    if (initial_pipeline.config().get_width(site) <
        get_target_dimensions(initial_pipeline, options).value_or(0))
      continue;
    for (const int layer : overrides.layers ? initial_readout.layers : layers) {
      readouts.push_back(
          {site, {layer}, choose_positions(site, recipe, initial_pipeline, options)});
    }
  }
  if (overrides.site && initial_readout.site == Site::distribution) {
    fail("--site distribution has no layers to choose from; use --method answer-distribution");
  }
  if (readouts.empty()) fail("--dimensions exceeds the width of every site; lower it");
  return initial_pipeline.with_recipe(replace_readouts(recipe, readouts));
}

// The initial pipeline's template is first.
std::vector<TemplatePipeline> get_candidate_templates(const Pipeline& initial_pipeline,
                                                      const TuneOptions& options) {
  std::vector<std::string> names = options.templates;
  if (names.empty() && !options.embedder.recipe.prompt_template &&
      !initial_pipeline.config().is_encoder) {
    names = {"one-word", "plain"};
  }

  std::vector<TemplatePipeline> candidates{
      {std::string(default_template),
       make_all_layers_pipeline(initial_pipeline.recipe(), initial_pipeline, options)}};
  for (const std::string& name : names) {
    const Recipe recipe = initial_pipeline.with_overrides({.prompt_template = name}).recipe();
    if (recipe.instruction != initial_pipeline.recipe().instruction) {
      fail("the template {:?} has no instruction placeholder", name);
    }
    const auto has_same_prompts = [&](const TemplatePipeline& candidate) {
      const Recipe& other_recipe = candidate.pipeline.recipe();
      return other_recipe.documents == recipe.documents && other_recipe.queries == recipe.queries;
    };
    if (std::ranges::none_of(candidates, has_same_prompts))
      candidates.push_back({name, make_all_layers_pipeline(recipe, initial_pipeline, options)});
  }
  return candidates;
}

// `extra_configs` use the same prompts, so their vectors come from the same forward pass.
std::pair<std::shared_ptr<const TemplateActivations>, std::vector<Matrix>> collect_activations(
    const Task& task, const TemplatePipeline& template_pipeline,
    std::vector<EvaluationConfig> extra_configs, const Progress& report_progress) {
  const Pipeline& pipeline = template_pipeline.pipeline;
  const int row_count = static_cast<int>(task.inputs.size());
  const auto activations =
      std::make_shared<TemplateActivations>(template_pipeline.name, pipeline, row_count);
  std::vector<Matrix> vectors;
  for (const EvaluationConfig& config : extra_configs)
    vectors.push_back(Matrix::zeros(row_count, config.pipeline.dimensions()));
  extra_configs.push_back({pipeline});
  run_task(task, extra_configs, report_progress,
           [&](std::size_t config_index, int row, const TokenizedInput& input) {
             if (config_index == vectors.size())
               return activations->store.write(row, input.average_pooled_vectors());
             std::ranges::copy(input.postprocess(), vectors[config_index].row(row).begin());
           });
  return {activations, std::move(vectors)};
}

void add_layer_scores(std::vector<LayerScores>& layer_scores,
                      const TemplateActivations& activations, const SearchContext& context) {
  const std::size_t initial_size = layer_scores.size();
  for (const Readout& readout : activations.store.readouts()) {
    if (layer_scores.size() == initial_size || layer_scores.back().site != readout.site) {
      layer_scores.push_back({activations.name, readout.site, readout.positions});
    }
    context.report_progress();
    layer_scores.back().layers.push_back(readout.layers[0]);
    layer_scores.back().scores.push_back(context.proxy_metric.compute_score(
        activations.store.read(readout.site, readout.layers[0], context.proxy_metric.row_count())));
  }
}

// Binary-searches the depth for each template, assuming that the score rarely falls with depth.
// Most templates stop after the first trial.
Candidate find_shallowest_candidate(
    Candidate best, const std::vector<std::shared_ptr<const TemplateActivations>>& all_activations,
    const Pipeline& initial_pipeline, const SearchContext& context, std::vector<Trial>& trials) {
  const double min_score = best.score.value - 0.01;
  const auto get_depth = [&](const Candidate& candidate) {
    return initial_pipeline.with_recipe(candidate.recipe).get_required_depth();
  };
  for (const auto& activations : all_activations) {
    int depth_lower_bound = 0;
    for (int depth = get_depth(best) - 1; depth > depth_lower_bound;
         depth = (depth_lower_bound + get_depth(best)) / 2) {
      GreedySearch search(context, depth);
      search.try_layers(activations);
      if (search.best_candidate()) {
        search.try_fusion();
        search.try_transforms();
        const Candidate& shallow_candidate = *search.best_candidate();
        trials.push_back({.step_name = "fast",
                          .description = fmt::format("{:?}: {}", activations->name,
                                                     summarize_recipe(shallow_candidate.recipe)),
                          .score = shallow_candidate.score.value,
                          .is_accepted = shallow_candidate.score.value >= min_score});
        if (trials.back().is_accepted) best = shallow_candidate;
      }
      if (depth < get_depth(best)) depth_lower_bound = depth;
    }
  }
  return best;
}

Recipe tune_labelled(const Task& task, const Pipeline& initial_pipeline, const TuneOptions& options,
                     TuneReport& report) {
  const ProxyMetric proxy_metric(task);
  const std::vector<TemplatePipeline> templates =
      get_candidate_templates(initial_pipeline, options);
  for (const TemplatePipeline& template_pipeline : templates)
    check_instructions(task, {template_pipeline.pipeline});

  const Progress& report_progress = options.embedder.progress;
  std::int64_t trial_count = 0;
  const SearchContext context{task,
                              proxy_metric,
                              initial_pipeline.config(),
                              get_target_dimensions(initial_pipeline, options),
                              options.embedder.recipe.layers.has_value(),
                              [&] {
                                if (report_progress)
                                  report_progress("Trying recipes", trial_count++, 0);
                              }};
  GreedySearch search(context, initial_pipeline.config().layer_count());
  // Filled only for --fast.
  std::vector<std::shared_ptr<const TemplateActivations>> all_activations;
  for (const TemplatePipeline& template_pipeline : templates) {
    std::vector<EvaluationConfig> extra_configs;
    if (!search.best_candidate())
      extra_configs = {
          {initial_pipeline},
          {initial_pipeline.with_recipe(strip_postprocessing(initial_pipeline.recipe()))}};
    auto [activations, vectors] =
        collect_activations(task, template_pipeline, extra_configs, report_progress);
    if (!search.best_candidate()) {
      search.set_baseline(
          {initial_pipeline.recipe(), activations, std::make_shared<Matrix>(std::move(vectors[1]))},
          vectors[0]);
    }
    add_layer_scores(report.layer_scores, *activations, context);
    search.try_layers(activations);
    if (options.fast) all_activations.push_back(activations);
  }
  search.try_routing();
  search.try_fusion();
  search.try_transforms();

  report.trials = search.trials();
  const Candidate best = find_shallowest_candidate(*search.best_candidate(), all_activations,
                                                   initial_pipeline, context, report.trials);
  report.metric = search.metric();
  report.sample_count = best.score.sample_count;
  report.score = best.score.value;
  report.layer_metric = proxy_metric.metric_name();
  report.prompt_template = best.activations->name;
  return best.recipe;
}

Recipe tune_unlabelled(const Task& task, const Pipeline& initial_pipeline,
                       const TuneOptions& options, TuneReport& report) {
  const std::string path = task.path.string();
  if (options.fast || !options.templates.empty()) {
    fail("{} has no labels, which --fast and --try need; name them with --label-column", path);
  }
  if (!initial_pipeline.recipe().dense_layers.empty()) {
    fail(
        "{} has fitted linear layers, and new ones cannot be compared with them without labels; "
        "start from its base model, or give labels",
        initial_pipeline.name());
  }
  const std::optional<int> dimensions = initial_pipeline.recipe().dimensions;
  const int text_count = static_cast<int>(task.inputs.size());
  if (const int min_text_count = std::max(20, dimensions.value_or(0) + 1);
      text_count < min_text_count) {
    fail(
        "{} gives {} distinct texts, and this needs {}; give more texts, a higher --limit or fewer "
        "--dimensions",
        path, text_count, min_text_count);
  }

  Recipe recipe = strip_postprocessing(initial_pipeline.recipe());
  const std::array configs{EvaluationConfig{initial_pipeline.with_recipe(recipe)}};
  check_instructions(task, configs[0]);
  const Pca pca(embed_task(task, configs, options.embedder.progress)[0], text_count);
  if (pca.component_count() < dimensions.value_or(1)) {
    fail(
        "the vectors of {} vary in only {} directions; give more varied texts or fewer "
        "--dimensions",
        path, pca.component_count());
  }
  recipe.mean = std::make_shared<std::vector<float>>(pca.mean_vector());
  if (dimensions) {
    recipe.dense_layers = {make_dense_layer(pca.make_projection(*dimensions, 0))};
    report.explained_variance = pca.get_explained_variance(*dimensions);
  }
  report.sample_count = text_count;
  return recipe;
}

}  // namespace

TuneReport tune(const std::filesystem::path& data_path, const TuneOptions& options) {
  if (options.output.empty()) fail("name the directory to write, with --output");
  if (options.fast && options.embedder.recipe.layers)
    fail("--fast chooses the layers; leave out --layers");
  require_utf8(options.instruction, "--instruction");
  check_destination(options.output, options.overwrite);
  const Task task = read_tuning_data(data_path, options.task);
  require_options_used({&task, 1}, options.task, !options.instruction.empty());
  for (const std::string& note : task.notes) {
    if (options.log_message) options.log_message(note);
  }

  const Pipeline loaded_pipeline = Pipeline(options.embedder).without_instructed_readouts();
  check_not_model_directory(options.output, loaded_pipeline.to_saved_embedder());
  Recipe recipe = loaded_pipeline.recipe();
  if (!options.instruction.empty()) recipe.instruction = options.instruction;
  const Pipeline initial_pipeline = loaded_pipeline.with_recipe(recipe);
  TuneReport report{.kind = task.kind, .output = options.output.string()};
  const Pipeline tuned_pipeline = initial_pipeline.with_recipe(
      (task.score ? tune_labelled : tune_unlabelled)(task, initial_pipeline, options, report));
  save_embedder(options.output, tuned_pipeline.to_saved_embedder(), options.overwrite);

  report.summary = summarize_recipe(tuned_pipeline.recipe());
  report.depth = tuned_pipeline.get_required_depth();
  report.dimensions = tuned_pipeline.dimensions();
  return report;
}

}  // namespace forevec
