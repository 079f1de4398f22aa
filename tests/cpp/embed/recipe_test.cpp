#include <gmock/gmock.h>

#include <nlohmann/json.hpp>

#include "recipe/dense.h"
#include "recipe/methods.h"
#include "recipe/saved_embedder.h"
#include "support/input_error.h"

namespace forevec {
namespace {

using test::get_input_error;
using testing::ElementsAre;
using testing::HasSubstr;

ModelConfig make_model_config(int layer_count = 9, const std::string& family = "llama",
                              int mlp_size = 0) {
  return {.family = family,
          .vocab_size = 32000,
          .max_position_embeddings = 32768,
          .hidden_size = 4096,
          .mlp_size = mlp_size,
          .head_count = 32,
          .kv_head_count = 8,
          .head_size = 128,
          .layers = std::vector<LayerConfig>(layer_count)};
}

Recipe make_recipe(const RecipeOptions& options) {
  return apply_overrides(make_default_recipe(make_model_config()), options, make_model_config(),
                         {});
}

TEST(Methods, DefaultLayersFollowPaperOrLastThird) {
  const auto get_layers = [](const ModelConfig& config) {
    return make_default_recipe(config).readouts[0].layers;
  };
  EXPECT_THAT(get_layers(make_model_config(32, "llama", 11008)),
              ElementsAre(20, 21, 22, 23, 24, 25, 26, 27));
  EXPECT_THAT(get_layers(make_model_config(36, "qwen3", 12288)), ElementsAre(26, 27, 29, 30, 31));
  EXPECT_THAT(get_layers(make_model_config(32, "llama", 14336)),
              ElementsAre(22, 23, 24, 25, 26, 27, 28, 29, 30, 31));
  EXPECT_THAT(get_layers(make_model_config(2)), ElementsAre(1));
}

TEST(Methods, SmolLM2LayerSetAppliesOnlyToAlignedWva) {
  ModelConfig config = make_model_config(32, "llama", 2560);
  config.hidden_size = 960;
  config.vocab_size = 49152;
  const auto get_layers = [&](const char* method) {
    return apply_overrides(make_default_recipe(config), {.method = method}, config, {})
        .readouts[0]
        .layers;
  };
  EXPECT_THAT(get_layers("aligned-wva"), ElementsAre(20, 21, 25, 26, 27, 29, 30, 31));
  for (const char* method : {"aligned-wva-paper", "wva", "va"}) {
    EXPECT_THAT(get_layers(method), ElementsAre(22, 23, 24, 25, 26, 27, 28, 29, 30, 31));
  }
}

TEST(Methods, ParsesLayerRangeLists) {
  EXPECT_THAT(make_recipe({.layers = "8,2-4,3,0"}).readouts[0].layers, ElementsAre(0, 2, 3, 4, 8));
  EXPECT_EQ(make_recipe({.layers = "all"}).readouts[0].layers.size(), 9U);
  for (const char* invalid_layers :
       {"", "9", "-1", "1,", ",1", "1-", "1-2-3", "x", "1.5", "0-99999999999"}) {
    EXPECT_THAT(get_input_error([&] { return make_recipe({.layers = invalid_layers}); }),
                HasSubstr("layers 0 to 8"))
        << invalid_layers;
  }
}

TEST(Methods, MethodOverrideResetsReadoutsAndKeepsLimits) {
  const Recipe original_recipe =
      make_recipe({.site = "value", .layers = "1", .overflow = "cut", .max_tokens = 9});
  const Recipe changed_recipe =
      apply_overrides(original_recipe, {.method = "last"}, make_model_config(), {});
  EXPECT_EQ(changed_recipe.readouts[0].site, Site::hidden);
  EXPECT_THAT(changed_recipe.readouts[0].layers, ElementsAre(8));
  EXPECT_EQ(changed_recipe.overflow, Overflow::truncate);
  EXPECT_EQ(changed_recipe.max_tokens, 9);
  EXPECT_EQ(make_recipe({}).max_tokens, 8192);
}

TEST(Methods, AnswerTemplateUsesAtMostHalfOfContext) {
  std::size_t previous_size = 0;
  for (const int context_length : {64, 256, 1024, 8192}) {
    ModelConfig config = make_model_config();
    config.max_position_embeddings = context_length;
    const std::size_t size =
        make_default_recipe(config).documents.instructed.at(0).pattern.find("{text}");
    EXPECT_LE(size, context_length / 2);
    EXPECT_GT(size, std::exchange(previous_size, size));
  }
}

TEST(Methods, InvalidOptionErrorListsValidChoices) {
  const std::vector<std::pair<RecipeOptions, std::string>> cases = {
      {{.method = "best"},
       R"(unknown method "best": choose one of auto, answer-distribution, aligned-wva,)"},
      {{.prompt_template = "Say {txt}"}, "has no {text} and is not one of answer, chat, echo"},
      {{.site = "key"}, "value, attention, aligned, hidden"},
      {{.positions = "middle"}, "all, last, text"},
      {{.layers = "5-2"}, "write 2-5"},
      {{.overflow = "wrap"}, "split, cut"},
      {{.max_tokens = 0}, "1 to 32768"},
      {{.max_tokens = 32769}, "1 to 32768"},
      {{.dimensions = 0}, "1 to 4096"},
      {{.method = "va", .dimensions = 1025}, "1 to 1024"},
  };
  for (const auto& test_case : cases) {
    EXPECT_THAT(get_input_error([&] { return make_recipe(test_case.first); }),
                HasSubstr(test_case.second));
  }
}

TEST(Projection, DirectionsAreOrthonormal) {
  constexpr int width = 50;
  for (const int dimensions : {1, 7, 25, 49}) {
    std::vector<float> gram(dimensions * dimensions);
    for (int channel = 0; channel < width; ++channel) {
      std::vector<float> basis_vector(width);
      basis_vector[channel] = 1;
      const std::vector<float> column = apply_random_projection(basis_vector, dimensions);
      for (std::size_t index = 0; index < gram.size(); ++index) {
        gram[index] += column[index / dimensions] * column[index % dimensions];
      }
    }
    for (std::size_t index = 0; index < gram.size(); ++index) {
      EXPECT_NEAR(gram[index], index / dimensions == index % dimensions ? 1 : 0, 1e-5);
    }
  }
}

const auto format_1_json = nlohmann::ordered_json::parse(R"({
  "format": 1, "model": "some/model", "commit": "abc",
  "documents": {"plain": ["{text}", {"chat": "{text}!"}], "instructed": ["{text} {instruction}"]},
  "queries": {"plain": [], "instructed": [{"chat": "{instruction} {text}"}]},
  "instruction": "Why?",
  "read_out": {"site": "value", "layers": [1, 3], "positions": "after-prompt"},
  "max_tokens": 100, "overflow": "cut-left",
  "dense": [{"inputs": 1024, "outputs": 16, "bias": true, "activation": "tanh"}],
  "dimensions": 8, "shortening": "cut"})");

SavedEmbedder parse_patched(const char* patch) {
  nlohmann::ordered_json json = format_1_json;
  json.merge_patch(nlohmann::ordered_json::parse(patch));
  SavedEmbedder saved_embedder = parse_saved_embedder(Json::parse(json.dump(), "forevec.json"));
  validate_recipe(saved_embedder.recipe, make_model_config());
  return saved_embedder;
}

TEST(SavedEmbedderJson, RoundTripPreservesAllKeys) {
  EXPECT_EQ(to_json(parse_patched("{}")), format_1_json);
}

TEST(SavedEmbedderJson, QueryTemplatesDefaultToDocumentTemplates) {
  const Recipe recipe = parse_patched(R"({"queries": null})").recipe;
  EXPECT_EQ(recipe.queries, recipe.documents);
}

TEST(SavedEmbedderJson, InvalidValueErrorNamesKey) {
  const std::vector<std::pair<const char*, std::string>> cases = {
      {R"({"format": 2, "gates": []})", R"("format" is 2, but this forevec reads format 1)"},
      {R"({"max_token": 5})", R"("max_token" is an unknown key)"},
      {R"({"read_out": {"weights": []}})", R"("read_out.weights" is an unknown key)"},
      {R"({"read_out": {"site": "key"}})", R"("read_out.site" has the unknown value "key")"},
      {R"({"read_out": {"layers": []}})", "no layer"},
      {R"({"read_out": {"layers": [-1]}})", "no layer -1"},
      {R"({"read_out": {"site": "hidden"}})", "expects 1024 values, but its input has 4096"},
      {R"({"instructed_read_out": {"site": "hidden", "layers": [1], "positions": "last"}})",
       "4096 values under an instruction and 1024 without"},
      {R"({"documents": null})", R"(lacks "documents")"},
      {R"({"documents": {"plain": ["text"]}})", "has no {text}"},
      {R"({"documents": {"plain": ["{text} {instruction}"]}})", "must not have {instruction}"},
      {R"({"documents": {"instructed": ["{text}"]}})", "must have {instruction}"},
      {R"({"documents": {"instructed": []}})", "no instructed template"},
      {R"({"queries": {"instructed": []}})", "at least one template"},
  };
  for (const auto& test_case : cases) {
    EXPECT_THAT(get_input_error([&] { return parse_patched(test_case.first); }),
                HasSubstr(test_case.second));
  }
}

}  // namespace
}  // namespace forevec
