#include "recipe/recipe.h"

#include <algorithm>
#include <utility>

#include "base/fail.h"
#include "recipe/enum_names.h"
#include "recipe/source.h"

namespace forevec {
namespace {

constexpr std::size_t max_readout_count = 4096;
constexpr int max_look_ahead_count = 256;

void validate_placeholders(const std::vector<Template>& templates, bool is_instructed) {
  for (const auto& [pattern, is_chat] : templates) {
    if (!pattern.contains(text_placeholder)) {
      fail("the template {:?} has no {}", pattern, text_placeholder);
    }
    if (pattern.contains(instruction_placeholder) != is_instructed) {
      fail("the {} template {:?} must {}have {}", is_instructed ? "instructed" : "plain", pattern,
           is_instructed ? "" : "not ", instruction_placeholder);
    }
  }
}

void validate_templates(const Recipe& recipe) {
  for (const Templates* templates : {&recipe.documents, &recipe.queries}) {
    if (templates->plain.empty() && templates->instructed.empty()) {
      fail("the recipe needs at least one template for documents and one for queries");
    }
    if (!recipe.instruction.empty() && templates->instructed.empty()) {
      fail("the recipe has an instruction, but no instructed template");
    }
    validate_placeholders(templates->plain, false);
    validate_placeholders(templates->instructed, true);
  }
}

int get_output_width(const std::vector<Dense>& dense_layers, int width) {
  for (const Dense& dense : dense_layers) {
    if (dense.input_size != width) {
      fail("a dense layer of this embedder expects {} values, but its input has {}",
           dense.input_size, width);
    }
    width = dense.output_size;
  }
  return width;
}

void validate_distribution(const Readout& readout, const ModelConfig& config) {
  if (config.is_bidirectional) fail("the site \"distribution\" needs a causal model");
  if (readout.layers != std::vector{config.layer_count() - 1}) {
    fail("the site \"distribution\" is read at the last layer only ({}), not at layers {}",
         config.layer_count() - 1, format_list(readout.layers));
  }
  if (readout.positions != Positions::last && readout.positions != Positions::anchor) {
    fail("the site \"distribution\" is read at the positions \"last\", not {:?}",
         get_enum_name(readout.positions));
  }
}

void validate_readout(const Readout& readout, const Recipe& recipe, const ModelConfig& config) {
  if (readout.layers.empty()) fail("the recipe reads no layer");
  for (const int layer : readout.layers) {
    if (layer < 0 || layer >= config.layer_count()) {
      fail("there is no layer {}: this model has layers 0 to {}", layer, config.layer_count() - 1);
    }
  }
  if (readout.positions >= Positions::anchor && recipe.look_ahead_count == 0) {
    fail("the positions {:?} need look-ahead tokens: use an embedder from `forevec train instemb`",
         get_enum_name(readout.positions));
  }
  if (readout.positions == Positions::first && !config.is_bidirectional) {
    fail(
        "the positions \"first\" need a bidirectional model: a causal model's first token sees no "
        "text");
  }
  if (readout.site == Site::distribution) validate_distribution(readout, config);
  const int width = config.get_width(readout.site);
  if (const int first_width = config.get_width(recipe.readouts.front().site);
      recipe.fusion == Fusion::sum && width != first_width) {
    fail("read-outs of {} and {} values cannot be summed: join them", first_width, width);
  }
  const int layer_count = static_cast<int>(readout.layers.size());
  if (!readout.router.empty() &&
      get_output_width(readout.router, layer_count * width) != layer_count) {
    fail("the router of this embedder weighs {} layers, but {} are read",
         readout.router.back().output_size, layer_count);
  }
}

int get_fused_width(const Recipe& recipe, const ModelConfig& config) {
  int width = 0;
  for (const Readout& readout : recipe.readouts) {
    width = config.get_width(readout.site) + (recipe.fusion == Fusion::concatenate ? width : 0);
  }
  return width;
}

}  // namespace

Recipe replace_readouts(Recipe recipe, std::vector<Readout> readouts) {
  recipe.readouts = std::move(readouts);
  recipe.instructed_readouts.clear();
  recipe.fusion = Fusion::concatenate;
  recipe.mean.reset();
  recipe.dense_layers.clear();
  recipe.dimensions.reset();
  return recipe;
}

Recipe resolve_instructed_readouts(Recipe recipe) {
  if (!recipe.instructed_readouts.empty()) {
    recipe.readouts = std::exchange(recipe.instructed_readouts, {});
  }
  return recipe;
}

bool reads_distribution(const std::vector<Readout>& readouts) {
  return std::ranges::contains(readouts, Site::distribution, &Readout::site);
}

int get_full_width(const Recipe& recipe, const ModelConfig& config) {
  return recipe.dense_layers.empty() ? get_fused_width(recipe, config)
                                     : recipe.dense_layers.back().output_size;
}

bool can_follow_instruction(const Recipe& recipe, const ModelConfig& config) {
  return !config.is_encoder || !recipe.queries.instructed.empty();
}

void require_instruction_support(const Recipe& recipe, const ModelConfig& config) {
  if (can_follow_instruction(recipe, config)) return;
  fail(
      "this model is an encoder ({}), which cannot follow an instruction: omit the instruction, or "
      "use a model that can, such as {}",
      config.family, default_model_id);
}

void validate_recipe(const Recipe& recipe, const ModelConfig& config) {
  if (!recipe.instruction.empty()) require_instruction_support(recipe, config);
  validate_templates(recipe);
  if (recipe.readouts.empty() || recipe.readouts.size() > max_readout_count) {
    fail("the recipe has {} read-outs, but needs 1 to {}", recipe.readouts.size(),
         max_readout_count);
  }
  for (const Readout& readout : recipe.readouts) validate_readout(readout, recipe, config);
  if (std::ranges::all_of(recipe.readouts,
                          [](const Readout& readout) { return readout.weight == 0; })) {
    fail("every gate of the recipe is 0");
  }
  if (recipe.max_tokens < 1 || recipe.max_tokens > config.max_position_embeddings) {
    fail("a limit of {} tokens is out of range: this model supports 1 to {}", recipe.max_tokens,
         config.max_position_embeddings);
  }
  if (recipe.look_ahead_count < 0 || recipe.look_ahead_count > max_look_ahead_count) {
    fail("{} look-ahead tokens are out of range: give 0 to {}", recipe.look_ahead_count,
         max_look_ahead_count);
  }
  if (recipe.look_ahead_count > 0 && config.is_bidirectional)
    fail("look-ahead tokens need a causal model");

  const int fused_width = get_fused_width(recipe, config);
  if (!recipe.instructed_readouts.empty()) {
    const Recipe instructed_recipe = resolve_instructed_readouts(recipe);
    if (const int instructed_width = get_fused_width(instructed_recipe, config);
        instructed_width != fused_width) {
      fail("the recipe gives {} values under an instruction and {} without one: they must be equal",
           instructed_width, fused_width);
    }
    validate_recipe(instructed_recipe, config);
  }
  if (recipe.mean && std::cmp_not_equal(recipe.mean->size(), fused_width)) {
    fail("the centre of this embedder has {} values, but the vector would have {}",
         recipe.mean->size(), fused_width);
  }
  const int width = get_output_width(recipe.dense_layers, fused_width);
  if (recipe.dimensions && (*recipe.dimensions < 1 || *recipe.dimensions > width)) {
    fail("{} dimensions are out of range: this embedder gives 1 to {}", *recipe.dimensions, width);
  }
}

}  // namespace forevec
