#include <string>
#include <tuple>

#include "base/directory.h"
#include "base/file.h"
#include "embed/fixture.h"
#include "embed/pipeline.h"
#include "recipe/saved_embedder.h"

namespace forevec::test {
namespace {

// Indexing, tuning and training save the model's files long after loading them.
class ChangedFilesTest : public TinyModelTest {
 protected:
  // Replaces by rename, which leaves the loaded model's open file unchanged.
  void replace_file(const std::string& name, const std::string& content) const {
    write_atomically(directory / name, content);
  }

  [[nodiscard]] std::string read_model_file(const std::string& name) const {
    return read_file(directory / name, 1 << 24);
  }

  void expect_save_to_fail() const {
    EXPECT_THAT([&] { return pipeline.to_saved_embedder(); },
                testing::ThrowsMessage<Error>(testing::HasSubstr("changed after the model")));
  }

  const Pipeline pipeline{make_options()};
};

TEST_F(ChangedFilesTest, SaveThrowsAfterWeightsAreReplaced) {
  std::string weights = read_model_file("model.safetensors");
  replace_file("model.safetensors", weights);
  EXPECT_NO_THROW(std::ignore = pipeline.to_saved_embedder());
  weights.back() ^= 1;
  replace_file("model.safetensors", weights);
  expect_save_to_fail();
}

TEST_F(ChangedFilesTest, SaveThrowsAfterTokenizerIsReplaced) {
  replace_file("tokenizer.json", read_model_file("tokenizer.json") + "\n");
  expect_save_to_fail();
}

}  // namespace
}  // namespace forevec::test
