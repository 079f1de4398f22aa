#include "embed/embedding_cache.h"

#include <gmock/gmock.h>

#include "fixture.h"

namespace forevec::test {
namespace {

using EmbeddingCacheTest = TinyModelTest;

TEST_F(EmbeddingCacheTest, FindsTextsInEveryIndexPage) {
  const Embedder embedder(make_options({.prompt_template = "{text}", .layers = "0"}));
  Texts texts;
  for (int index = 0; index < 2500; ++index) texts.push_back(std::to_string(index));
  int report_count = 0;
  const Request request{.progress = [&](auto, auto, auto) { ++report_count; }};

  const auto expected = embed_with_cache(embedder, texts, request);
  EXPECT_GT(report_count, 0);
  report_count = 0;
  const auto cached = embed_with_cache(embedder, texts, request);
  EXPECT_EQ(report_count, 0);
  EXPECT_EQ(cached[0].vectors.values, expected[0].vectors.values);
}

}  // namespace
}  // namespace forevec::test
