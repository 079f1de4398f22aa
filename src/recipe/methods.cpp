#include "recipe/methods.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <numeric>
#include <ranges>
#include <set>
#include <utility>
#include <vector>

#include "base/fail.h"
#include "recipe/enum_names.h"
#include "recipe/few_shot_examples.h"

namespace forevec {
namespace {

struct Method {
  std::string_view name;
  Site site;
  Positions positions;
  std::string_view template_name;
};

// Methods with Site::hidden or Site::distribution read the last layer; the others read the layers
// from `get_default_layers`.
constexpr auto methods = std::to_array<Method>({
    {"answer-distribution", Site::distribution, Positions::last, "answer"},
    {"aligned-wva", Site::aligned, Positions::last, "gist"},
    {"aligned-wva-paper", Site::aligned, Positions::last, "one-word-va"},
    {"wva", Site::attention, Positions::last, "one-word-va"},
    {"va", Site::value, Positions::all, "plain"},
    {"mean", Site::hidden, Positions::all, "plain"},
    {"last", Site::hidden, Positions::last, "one-word"},
    {"echo", Site::hidden, Positions::text, "echo"},
    {"meta-eol", Site::hidden, Positions::last, "meta-eol"},
});

// Two short suffixes that share one pass over the text outperform either alone. The few-shot
// example shows a small model that an imperative instruction also expects a word about the text.
// See docs/quality.md.
Templates make_gist_templates() {
  return {{{"Text: \"{text}\"\nIn one word: \""}, {"Text: \"{text}\"\nKeywords:"}},
          {{"Text: \"The hotel in Rome was dirty, but the view was great.\"\n"
            "Represent the text by its view\nIn one word: \"Great\"\n\n"
            "Text: \"{text}\"\n{instruction}\nIn one word: \""}}};
}

// Two prompts for each of MetaEOL's four tasks, reworded for this project.
Templates make_meta_eol_templates() {
  Templates templates;
  for (const std::string request : {
           "Name the topic of this text",
           "Name the section of a library where this text belongs",
           "Name the feeling that this text expresses",
           "Say how favourable this text is towards its subject",
           "Restate the meaning of this text",
           "Say what every paraphrase of this text would be about",
           "Name the main person or thing in this text",
           "Name the main action or relation in this text",
       }) {
    const std::string suffix = request + " in one word: \"";
    templates.plain.push_back({"Text: \"{text}\"\n" + suffix});
    templates.instructed.push_back({"Text: \"{text}\"\nKeep in mind: {instruction}\n" + suffix});
  }
  return templates;
}

// The text precedes the instruction where possible, so that all instructions share one pass over
// the text.
NamedTemplates make_built_in_templates(const ModelConfig& config) {
  const auto make_templates = [](const char* plain, const char* instructed, bool is_chat = false) {
    return Templates{{Template{plain, is_chat}}, {Template{instructed, is_chat}}};
  };
  constexpr const char* one_word_question =
      "Text: \"{text}\"\nQuestion: {instruction}\nAnswer in one word: \"";
  return {
      {"answer",
       {{{"Text: \"{text}\"\nIn one word: \""}},
        {{make_answer_template(config.max_position_embeddings)}}}},
      {"gist", make_gist_templates()},
      {"plain", make_templates("{text}", "{instruction}\n{text}")},
      {"one-word",
       make_templates("This sentence : \"{text}\" means in one word:\"", one_word_question)},
      // The Value Aggregation authors' code has no space before the first colon.
      {"one-word-va",
       make_templates("This sentence: \"{text}\" means in one word:\"", one_word_question)},
      {"one-word-zh", make_templates("这句话：“{text}”的含义是：“",
                                     "文本：“{text}”\n问题：{instruction}\n用一个词回答：“")},
      {"future",
       make_templates("Forecasting the subsequent tokens: \"{text}\" means in one word: \"",
                      "Forecasting the subsequent tokens {text} {instruction} in one word:")},
      {"chat", make_templates("{text}", "{text}\n\n{instruction}", true)},
      {"echo", make_templates("Text: {text}\nRewrite the text.\nRewritten text: {text}",
                              "Text: {text}\nKeep in mind: {instruction}\nRewrite the text.\n"
                              "Rewritten text: {text}")},
      {"meta-eol", make_meta_eol_templates()},
  };
}

std::vector<int> make_layer_range(int first, int end) {
  std::vector<int> layers(end - first);
  std::ranges::iota(layers, first);
  return layers;
}

// Models are matched by shape, so that copies and fine-tunes match too.
struct LayerSet {
  std::string_view family;
  int layer_count;
  int hidden_size;
  int mlp_size;
  int vocab_size;           // 0 matches any size.
  std::string_view method;  // The method that the layers were tuned for. Empty matches any.
  std::vector<int> layers;
};

std::vector<int> get_default_layers(const ModelConfig& config, std::string_view method) {
  static const std::vector<LayerSet> known_layer_sets{
      // From the Value Aggregation paper: Llama-2-7B and Qwen3-8B.
      {"llama", 32, 4096, 11008, 32000, "", make_layer_range(20, 28)},
      {"qwen3", 36, 4096, 12288, 0, "", {26, 27, 29, 30, 31}},
      // SmolLM2 135M, 360M and 1.7B, from development data: see docs/quality.md.
      {"llama", 30, 576, 1536, 49152, "aligned-wva", {21, 22, 23, 25, 27, 29}},
      {"llama", 32, 960, 2560, 49152, "aligned-wva", {20, 21, 25, 26, 27, 29, 30, 31}},
      {"llama", 24, 2048, 8192, 49152, "aligned-wva", {15, 16, 18, 19, 22, 23}},
  };
  for (const LayerSet& layer_set : known_layer_sets) {
    if (layer_set.family == config.family && layer_set.layer_count == config.layer_count() &&
        layer_set.hidden_size == config.hidden_size && layer_set.mlp_size == config.mlp_size &&
        (layer_set.vocab_size == 0 || layer_set.vocab_size == config.vocab_size) &&
        (layer_set.method.empty() || layer_set.method == method)) {
      return layer_set.layers;
    }
  }
  return make_layer_range(config.layer_count() - std::max(1, config.layer_count() / 3),
                          config.layer_count());
}

std::vector<int> parse_layers(std::string_view text, int layer_count) {
  if (text == "all") return make_layer_range(0, layer_count);
  const auto parse_layer_index = [&](std::string_view digits) {
    int layer = -1;
    const char* end = std::from_chars(digits.data(), digits.data() + digits.size(), layer).ptr;
    if (end != digits.data() + digits.size() || layer < 0 || layer >= layer_count) {
      fail(
          "cannot read the layers {:?}: this model has layers 0 to {}; write them as 0,2,4-6 or "
          "all",
          text, layer_count - 1);
    }
    return layer;
  };

  std::set<int> layers;
  for (std::size_t begin = 0; begin <= text.size();) {
    const std::string_view range = text.substr(begin, text.find(',', begin) - begin);
    const std::size_t dash_offset = range.find('-');
    const int first = parse_layer_index(range.substr(0, dash_offset));
    const int last = dash_offset == std::string_view::npos
                         ? first
                         : parse_layer_index(range.substr(dash_offset + 1));
    if (last < first) fail("the layer range {:?} is reversed: write {}-{}", range, last, first);
    for (int layer = first; layer <= last; ++layer) layers.insert(layer);
    begin += range.size() + 1;
  }
  return {layers.begin(), layers.end()};
}

Templates parse_templates(const std::string& text, const NamedTemplates& model_templates,
                          const ModelConfig& config) {
  if (text.contains(text_placeholder)) {
    Templates templates;
    const bool is_instructed = text.contains(instruction_placeholder);
    (is_instructed ? templates.instructed : templates.plain).push_back({text});
    return templates;
  }
  NamedTemplates named_templates = model_templates;
  named_templates.merge(make_built_in_templates(config));
  if (!named_templates.contains(text)) {
    fail("the template {:?} has no {} and is not one of {}", text, text_placeholder,
         format_list(std::views::keys(named_templates)));
  }
  return named_templates.at(text);
}

// The distribution covers only the answer's first token. The hidden states of the last third of the
// layers, excluding the last layer, distinguish answers with the same first token. See
// docs/quality.md.
void set_instructed_readouts(Recipe& recipe, const ModelConfig& config) {
  const int layer_count = config.layer_count();
  const int first_layer = std::max(0, layer_count - std::max(2, layer_count / 3));
  recipe.method = auto_method;
  recipe.documents.instructed =
      recipe.queries.instructed = {{make_answer_template(config.max_position_embeddings)}};
  recipe.instructed_readouts = {
      {Site::distribution, {layer_count - 1}},
      {Site::hidden, make_layer_range(first_layer, std::max(1, layer_count - 1))}};
  recipe.fusion = Fusion::sum;
}

void apply_method(Recipe& recipe, std::string_view name, const ModelConfig& config) {
  if (name == auto_method) {
    apply_method(recipe, "aligned-wva", config);
    if (!config.is_bidirectional) set_instructed_readouts(recipe, config);
    return;
  }
  if (name == "instemb") {
    if (recipe.look_ahead_count > 0) return;
    fail(
        "the method instemb needs a trained embedder: make one with `forevec train instemb`, and "
        "give its directory as the model");
  }
  const auto* method = std::ranges::find(methods, name, &Method::name);
  if (method == methods.end()) {
    fail("unknown method {:?}: choose one of {}, {}, instemb", name, auto_method,
         format_list(std::views::transform(methods, &Method::name)));
  }
  recipe = {.method = std::string(name),
            .max_tokens = recipe.max_tokens,
            .overflow = recipe.overflow,
            .dimensions = recipe.dimensions};
  recipe.documents = recipe.queries =
      make_built_in_templates(config).find(method->template_name)->second;
  recipe.readouts = {{method->site,
                      method->site >= Site::hidden ? std::vector{config.layer_count() - 1}
                                                   : get_default_layers(config, name),
                      method->positions}};
}

}  // namespace

Recipe make_default_recipe(const ModelConfig& config) {
  Recipe recipe{.max_tokens = std::min(config.max_position_embeddings, 8192)};
  apply_method(recipe, auto_method, config);
  return recipe;
}

// Recognizes `auto` by its readouts, since a saved embedder has no method name.
std::optional<Recipe> split_answer_readouts(Recipe recipe) {
  if (recipe.fusion != Fusion::sum || recipe.readouts.size() != 1 ||
      !std::ranges::equal(recipe.instructed_readouts, std::array{Site::distribution, Site::hidden},
                          {}, &Readout::site) ||
      recipe.mean || !recipe.dense_layers.empty() || recipe.dimensions) {
    return std::nullopt;
  }
  recipe.readouts.push_back(recipe.readouts.front());
  recipe.instructed_readouts.back().site = Site::aligned;
  recipe.fusion = Fusion::concatenate;
  return recipe;
}

Recipe remove_instructed_readouts(Recipe recipe, const ModelConfig& config, bool has_instruction) {
  if (has_instruction && recipe.look_ahead_count > 0)
    recipe = resolve_instructed_readouts(std::move(recipe));
  if (recipe.method == auto_method) apply_method(recipe, "aligned-wva", config);
  // Of an InstEmb embedder's two readouts, keeps the one that pools the look-ahead tokens.
  if (recipe.look_ahead_count > 0 && recipe.readouts.size() == 2 &&
      recipe.readouts.back().site == Site::distribution) {
    recipe.readouts.pop_back();
  }
  recipe.instructed_readouts.clear();
  return recipe;
}

Recipe apply_overrides(Recipe recipe, const RecipeOptions& overrides, const ModelConfig& config,
                       const NamedTemplates& model_templates) {
  if (overrides.method) apply_method(recipe, *overrides.method, config);
  if (overrides.prompt_template || overrides.site || overrides.positions || overrides.layers) {
    recipe = remove_instructed_readouts(std::move(recipe), config, /*has_instruction=*/true);
  }
  if (overrides.prompt_template) {
    recipe.documents = recipe.queries =
        parse_templates(*overrides.prompt_template, model_templates, config);
    if (recipe.documents.instructed.empty()) recipe.instruction.clear();
    recipe.default_prompt.clear();
  }
  for (Readout& readout : recipe.readouts) {
    if (overrides.site) readout.site = parse_enum<Site>("site", *overrides.site);
    if (readout.site == Site::distribution && overrides.site)
      readout.layers = {config.layer_count() - 1};
    if (overrides.positions)
      readout.positions = parse_enum<Positions>("positions", *overrides.positions);
    if (overrides.layers) readout.layers = parse_layers(*overrides.layers, config.layer_count());
  }
  if (overrides.overflow) recipe.overflow = parse_enum<Overflow>("overflow", *overrides.overflow);
  if (overrides.max_tokens) recipe.max_tokens = *overrides.max_tokens;
  if (overrides.dimensions) recipe.dimensions = overrides.dimensions;
  if (recipe.dimensions == get_full_width(recipe, config)) recipe.dimensions.reset();
  validate_recipe(recipe, config);
  return recipe;
}

}  // namespace forevec
