#include "embed/readouts.h"

#include <gmock/gmock.h>

#include <array>

#include "fixture.h"

namespace forevec::test {
namespace {

using Readouts = TinyModelTest;

TEST_F(Readouts, SinglePassMatchesSeparateRecipes) {
  const Embedder embedder(make_options({.method = "last"}, Precision::int8));
  const Texts texts = {"a parcel", "", "late"};
  const Request request{.instructions = {"Why?", "Who?"}, .unit_length = false};
  const std::array sites{Site::value, Site::hidden};

  std::size_t call_count = 0;
  compute_readouts(
      embedder.pipeline(),
      make_layer_readouts(embedder.pipeline().config(), sites, Positions::last), texts, request,
      [&](std::size_t text_index, std::size_t instruction_index, const auto& vectors) {
        EXPECT_EQ((2 * text_index) + instruction_index, call_count++);
        ASSERT_EQ(vectors.size(), texts[text_index].empty() ? 0U : 6U);
        for (std::size_t index = 0; index < vectors.size(); ++index) {
          const Embedder single_readout_embedder = embedder.with(
              {.site = index < 3 ? "value" : "hidden", .layers = std::to_string(index % 3)});
          EXPECT_EQ(vectors[index], to_vector(single_readout_embedder.embed(texts, request)
                                                  .vector(text_index, instruction_index)));
        }
      });
  EXPECT_EQ(call_count, 6U);
}

}  // namespace
}  // namespace forevec::test
