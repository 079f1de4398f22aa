#include "train/recipes.h"

#include <algorithm>
#include <string>
#include <utility>

#include "base/json.h"
#include "recipe/enum_names.h"
#include "recipe/few_shot_examples.h"
#include "recipe/methods.h"
#include "runtime/loaded_model.h"
#include "train/checkpoint.h"
#include "train/run_directory.h"

namespace forevec::training {
namespace {

constexpr int paper_layer_count = 16;

bool has_look_ahead(const Pipeline& initial_pipeline) {
  return initial_pipeline.loaded_model().recipe.look_ahead_count > 0;
}

Pipeline make_contrastive_pipeline(const Pipeline& initial_pipeline, RecipeOptions overrides,
                                   bool is_paper_preset) {
  if (is_paper_preset && !overrides.method) overrides.method = "va";
  if (const int layer_count = initial_pipeline.config().layer_count();
      is_paper_preset && !overrides.layers) {
    overrides.layers =
        fmt::format("{}-{}", std::max(0, layer_count - paper_layer_count), layer_count - 1);
  }
  Pipeline pipeline = initial_pipeline.with_overrides(overrides).without_instructed_readouts();
  const Recipe& recipe = pipeline.recipe();
  if (reads_distribution(recipe.readouts)) {
    fail("`train contrastive` cannot train through the site \"distribution\": use `train answer`");
  }
  if (recipe.readouts.front().positions == Positions::max) {
    fail("`train contrastive` cannot train through max pooling: use --positions all or first");
  }
  if (recipe.readouts.size() > 1 || !recipe.readouts.front().router.empty() || recipe.mean ||
      !recipe.dense_layers.empty()) {
    fail(
        "{} has fitted layers or several readouts, but training requires one unfitted readout: "
        "choose it with --method",
        initial_pipeline.name());
  }
  return pipeline;
}

Pipeline make_instemb_pipeline(const Pipeline& initial_pipeline, RecipeOptions overrides,
                               const Settings& settings) {
  Recipe recipe = initial_pipeline.recipe();
  if (has_look_ahead(initial_pipeline)) {
    const Recipe& saved_recipe = initial_pipeline.loaded_model().recipe;
    if (saved_recipe.instructed_readouts.empty()) {
      recipe = saved_recipe;
    } else {  // Reverts `add_answer_readout`.
      recipe.documents.instructed = recipe.queries.instructed = saved_recipe.queries.instructed;
      recipe.instruction = general_instruction;
    }
  } else if (!settings.is_paper_preset) {
    recipe.instruction = general_instruction;
    if (settings.instemb.answer_weight > 0) {
      recipe.documents.instructed =
          recipe.queries.instructed = {{std::string(zero_shot_answer_template)}};
    }
  }
  recipe = replace_readouts(
      recipe, {{Site::hidden, {initial_pipeline.config().layer_count() - 1}, Positions::daap}});
  recipe.appends_eos = settings.append_eos;
  recipe.look_ahead_count = settings.look_ahead_count;
  if (settings.is_paper_preset && !overrides.prompt_template) overrides.prompt_template = "chat";
  return initial_pipeline.with_recipe(recipe).with_overrides(overrides);
}

}  // namespace

Pipeline load_initial_pipeline(const TrainOptions& options) {
  Options model_options = options.model;
  model_options.recipe = {.method = model_options.recipe.method};
  if (options.objective != Objective::contrastive) {
    const RecipeOptions& requested_recipe = options.model.recipe;
    if (requested_recipe.method || requested_recipe.site || requested_recipe.layers) {
      fail(
          "`train {}` reads the last layer's hidden state: leave out --method, --site and --layers",
          get_enum_name(options.objective));
    }
    model_options.recipe.method = "last";
  }
  return Pipeline(model_options).without_instructed_readouts();
}

InitialState get_initial_state(const Pipeline& initial_pipeline, const TrainOptions& options) {
  InitialState state;
  OptionStrings& settings = state.inherited_options;
  if (const auto& adapter = initial_pipeline.loaded_model().source.adapter) {
    const Json config = Json::read(*adapter / "adapter_config.json");
    if (config.get("use_dora", false) || config.get("use_rslora", false)) {
      fail(
          "{} is not a plain LoRA adapter, and cannot be trained further: merge it with PEFT's "
          "merge_and_unload()",
          initial_pipeline.name());
    }
    settings["rank"] = fmt::to_string(config.get("r", 8));
    settings["alpha"] = fmt::to_string(config.get("lora_alpha", 8.0F));
  }
  if (options.objective != Objective::instemb) return state;
  state.has_lm_head = initial_pipeline.has_lm_head();
  state.has_positions_override = options.model.recipe.positions.has_value();
  if (has_look_ahead(initial_pipeline)) {
    const Recipe& recipe = initial_pipeline.loaded_model().recipe;
    settings["look-ahead"] = fmt::to_string(recipe.look_ahead_count);
    settings["eos"] = recipe.appends_eos ? "on" : "off";
    if (recipe.instruction != general_instruction) settings["restate"] = "0";
    state.has_look_ahead_without_answer_readout =
        !reads_distribution(resolve_instructed_readouts(recipe).readouts);
  }
  if (const auto checkpoint_path = RunDirectory::get_checkpoint_path(options.output);
      options.resume && std::filesystem::exists(checkpoint_path)) {
    const auto weight = read_checkpoint_settings(checkpoint_path).extract("answer-weight");
    if (weight) state.checkpoint_answer_weight = weight.mapped();
  }
  return state;
}

Pipeline apply_training_recipe(const Pipeline& initial_pipeline, const RecipeOptions& overrides,
                               const Settings& settings) {
  const Objective objective = settings.objective;
  if (objective != Objective::contrastive && initial_pipeline.config().is_bidirectional) {
    fail("`train {}` needs a causal model, and {} is bidirectional", get_enum_name(objective),
         initial_pipeline.name());
  }
  const Pipeline pipeline =
      objective == Objective::instemb ? make_instemb_pipeline(initial_pipeline, overrides, settings)
      : objective == Objective::answer
          ? initial_pipeline.with_overrides(overrides)
          : make_contrastive_pipeline(initial_pipeline, overrides, settings.is_paper_preset);
  Recipe recipe = pipeline.recipe();
  recipe.instruction = settings.instruction.value_or(recipe.instruction);
  if (objective != Objective::contrastive &&
      std::max(recipe.documents.plain.size(), recipe.documents.instructed.size()) > 1) {
    fail("`train {}` takes one template, not a list of them", get_enum_name(objective));
  }
  return pipeline.with_recipe(recipe);
}

Recipe add_answer_readout(Recipe recipe, const ModelConfig& config,
                          bool has_trained_default_instruction) {
  recipe.readouts.push_back({Site::distribution, {config.layer_count() - 1}, Positions::anchor});
  recipe.fusion = Fusion::sum;
  if (has_trained_default_instruction) return recipe;

  const Recipe default_recipe = make_default_recipe(config);
  recipe.instruction.clear();
  recipe.documents.plain = recipe.queries.plain = default_recipe.documents.plain;
  recipe.instructed_readouts = std::exchange(recipe.readouts, default_recipe.readouts);
  return recipe;
}

}  // namespace forevec::training
