#include "eval/evaluation_config.h"

#include "embed/fixture.h"

namespace forevec::test {
namespace {

using EvaluationConfigs = TinyModelTest;

TEST_F(EvaluationConfigs, JointRunMatchesSeparateEmbedders) {
  Task task;
  const Texts texts{"the parcel never came", "", "cold food"};
  for (const std::string& text : texts) task.add_input({text}, "");
  EXPECT_EQ(task.add_input({texts[2]}, ""), 2);

  const Options int8_options = make_options({}, Precision::int8);
  const Pipeline pipeline(int8_options);
  std::vector<EvaluationConfig> configs;
  for (const char* method : {"aligned-wva", "wva", "last", "va"}) {
    for (const char* instruction : {"", "Why?"}) {
      configs.push_back({pipeline.with_overrides({.method = method}), instruction});
    }
  }
  const std::vector<Matrix> vectors = embed_task(task, configs, {});

  const Embedder embedder(int8_options);
  for (std::size_t index = 0; index < configs.size(); ++index) {
    const Embedder single_embedder =
        embedder.with({.method = configs[index].pipeline.recipe().method});
    const Request request{.instructions = {configs[index].instruction}};
    EXPECT_EQ(vectors[index].values, single_embedder.embed(texts, request).values);
  }
}

}  // namespace
}  // namespace forevec::test
