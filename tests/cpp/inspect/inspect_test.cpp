#include "inspect/inspect.h"

#include <gmock/gmock.h>

#include <stdexcept>

#include "base/json.h"
#include "embed/fixture.h"
#include "embed/pipeline.h"
#include "recipe/saved_embedder.h"

namespace forevec::test {
namespace {

using testing::HasSubstr;

class Inspect : public TinyModelTest {
 protected:
  static Json inspect_embedders(const InspectOptions& options) {
    return Json::parse(inspect(options), "the inspection").at("embedders");
  }

  static double sum_attributions(const Json& text) {
    auto total = text.get<double>("fitted");
    for (const Json& prompt : text.at("prompts").items()) {
      total += prompt.get<double>("rest");
      for (const Json& token : prompt.at("tokens").items()) total += token.get<double>("share");
    }
    return total;
  }

  [[nodiscard]] std::string get_error_message(std::vector<InspectionInput> inputs,
                                              const RecipeOptions& recipe = {}) const {
    return get_input_error([&] { return inspect({make_options(recipe), inputs}); });
  }

  const std::vector<InspectionInput> pair = {{"The parcel never came."}, {"Where is my box?"}};
};

TEST_F(Inspect, AttributionsSumToEmbeddingCosine) {
  for (const std::string& method : all_methods) {
    SCOPED_TRACE(method);
    if (method == "answer-distribution") {  // A softmax has no linear attribution.
      EXPECT_TRUE(get_error_message(pair, {.method = method}).contains("--site hidden"));
      continue;
    }
    const Options embedder_options =
        make_options({.method = method, .dimensions = 24}, Precision::int8, 2);
    const Embedder embedder(embedder_options);
    const double cosine =
        dot(embed_text(embedder, pair[0].text), embed_text(embedder, pair[1].text));

    const Json results = inspect_embedders({embedder_options, pair});
    ASSERT_EQ(results.size(), 1);
    EXPECT_NEAR(results.item(0).get<double>("similarity"), cosine, 2e-6);
    for (const Json& text : results.item(0).at("texts").items()) {
      EXPECT_NEAR(sum_attributions(text), cosine, 1e-4);
    }
  }
}

TEST_F(Inspect, AttributionsAcrossWindowsSumToOne) {
  const Options embedder_options = make_options({.method = "va", .max_tokens = 10});
  const Json text = inspect_embedders({embedder_options, {pair[0]}}).item(0).at("texts").item(0);
  EXPECT_FALSE(text.get<bool>("whole"));
  EXPECT_GT(text.at("prompts").size(), 1);
  EXPECT_NEAR(sum_attributions(text), 1, 1e-4);
}

TEST_F(Inspect, BaseModelUsesSamePromptWithoutLookAheadTokens) {
  SavedEmbedder saved_embedder =
      Pipeline(make_options({.method = "last", .overflow = "cut", .max_tokens = 64}))
          .to_saved_embedder();
  saved_embedder.recipe.look_ahead_count = 2;
  saved_embedder.recipe.readouts[0].positions = Positions::daap;
  saved_embedder.look_ahead_embeddings = Matrix::zeros(2, TinyModel{}.hidden_size);
  saved_embedder.look_ahead_embeddings.row(0)[0] = saved_embedder.look_ahead_embeddings.row(1)[1] =
      1;
  const TemporaryDirectory output_directory;
  save_embedder(output_directory.path() / "embedder", saved_embedder, false);

  const Json results =
      inspect_embedders({{.model = output_directory.path() / "embedder", .threads = 1},
                         {{.text = std::string(30, 'a'), .gold_output = "box"}}});
  ASSERT_EQ(results.size(), 2);
  for (const auto& [index, position_count] : {std::pair{0, 3}, std::pair{1, 1}}) {
    const Json text = results.item(index).at("texts").item(0);
    EXPECT_NEAR(sum_attributions(text), 1, 1e-4);
    EXPECT_EQ(text.at("prompts").item(0).at("tokens").size(), 61 + position_count);
    EXPECT_EQ(text.at("prompts").item(0).at("positions").size(), position_count);
    EXPECT_EQ(text.at("prompts").item(0).at("cosines").size(), position_count + 3);
  }
}

TEST_F(Inspect, RejectsInvalidInputs) {
  EXPECT_THAT(get_error_message({}), HasSubstr("one text or a pair"));
  EXPECT_THAT(get_error_message({{""}}), HasSubstr("empty"));
  EXPECT_THAT(get_error_message({{"\xFF"}}), HasSubstr("UTF-8"));
  EXPECT_THAT(get_error_message({{std::string(1000, 'a')}}), HasSubstr("limit of inspect is 1024"));
  EXPECT_THAT(get_error_message({{.text = "a", .gold_output = std::string(65, 'b')}}),
              HasSubstr("limit of inspect is 64"));
  EXPECT_THAT(get_error_message({{.text = "a", .gold_output = "b"}}, {.method = "va"}),
              HasSubstr("--method"));

  TinyModel{.max_position_embeddings = 64}.write(directory.path());
  EXPECT_THAT(get_error_message({{.text = "a", .gold_output = std::string(60, 'b')}}),
              HasSubstr("context"));
}

TEST_F(Inspect, NanInLayerAfterReadoutThrows) {
  TinyModel{.nan_layer = 2}.write(directory.path());
  EXPECT_THAT(get_error_message(pair, {.layers = "0"}), HasSubstr("not finite"));
}

TEST_F(Inspect, ProgressCallbackExceptionCancelsInspection) {
  Options embedder_options = make_options();
  embedder_options.progress = [](std::string_view task, std::int64_t, std::int64_t) {
    if (task == "Preparing layers") throw std::domain_error("stop");
  };
  EXPECT_THROW(inspect({embedder_options, pair}), std::domain_error);
}

}  // namespace
}  // namespace forevec::test
