#include <gmock/gmock.h>

#include <filesystem>

#include "base/file.h"
#include "embed/pipeline.h"
#include "fixture.h"
#include "recipe/saved_embedder.h"

namespace forevec::test {
namespace {

namespace fs = std::filesystem;
using testing::HasSubstr;

class SavingTest : public TinyModelTest {
 protected:
  [[nodiscard]] SavedEmbedder make_saved_embedder(const std::string& method = "last") const {
    return Pipeline(make_options({.method = method})).to_saved_embedder();
  }
  [[nodiscard]] Embedder load_embedder() const {
    return Embedder({.model = output_directory, .precision = Precision::f32});
  }
  [[nodiscard]] auto count_entries() const {
    return std::distance(fs::directory_iterator(parent_directory.path()), {});
  }

  TemporaryDirectory parent_directory;
  fs::path output_directory = parent_directory / "embedder";
};

TEST_F(SavingTest, FittedTensorsSurviveTwoRoundTrips) {
  SavedEmbedder saved_embedder = make_saved_embedder();
  saved_embedder.look_ahead_embeddings = {2, 64, std::vector<float>(128, 0.5F)};
  saved_embedder.recipe.look_ahead_count = 2;
  saved_embedder.recipe.readouts = {{Site::hidden, {2}, Positions::daap}, {Site::value, {0}}};
  saved_embedder.recipe.mean = std::make_shared<std::vector<float>>(96, 0.01F);
  save_embedder(output_directory, saved_embedder, false);
  const Embedder first_embedder = load_embedder();
  EXPECT_EQ(first_embedder.dimensions(), 96);

  save_embedder(output_directory, first_embedder.pipeline().to_saved_embedder(), true);
  EXPECT_EQ(load_embedder().fingerprint(), first_embedder.fingerprint());
  EXPECT_EQ(embed_text(load_embedder(), "a"), embed_text(first_embedder, "a"));
}

TEST_F(SavingTest, ReplacesOnlyEmbedderAndOnlyWithOverwrite) {
  save_embedder(output_directory / "", make_saved_embedder(), false);
  EXPECT_THAT(
      get_input_error([&] { save_embedder(output_directory, make_saved_embedder("va"), false); }),
      HasSubstr("--overwrite"));
  EXPECT_THAT(
      get_input_error([&] { save_embedder(parent_directory.path(), make_saved_embedder(), true); }),
      HasSubstr("not a saved embedder"));
  EXPECT_THAT(
      get_input_error([&] { save_embedder(directory.path(), make_saved_embedder(), true); }),
      HasSubstr("holds the weights"));
  EXPECT_EQ(load_embedder().dimensions(), 64);
  EXPECT_EQ(count_entries(), 1);
}

TEST_F(SavingTest, OverwriteRemovesOldFilesAndKeepsUnrelatedFiles) {
  save_embedder(output_directory, make_saved_embedder(), false);
  write_file(output_directory / "adapter_config.json", "{}");
  write_file(output_directory / "notes" / "why.txt", "mine");
  save_embedder(output_directory, make_saved_embedder("va"), true);
  EXPECT_EQ(load_embedder().dimensions(), 32);
  EXPECT_EQ(read_file(output_directory / "notes" / "why.txt", 100), "mine");
  EXPECT_EQ(count_entries(), 1);
}

TEST_F(SavingTest, OverwriteKeepsPermissionsAndUserConfig) {
  save_embedder(output_directory, make_saved_embedder(), false);
  fs::permissions(output_directory, fs::perms::owner_all);
  write_file(output_directory / "config.json", "mine");
  save_embedder(output_directory, make_saved_embedder("va"), true);
  EXPECT_EQ(fs::status(output_directory).permissions(), fs::perms::owner_all);
  EXPECT_EQ(read_file(output_directory / "config.json", 100), "mine");
}

TEST_F(SavingTest, CheckDestinationRejectsUnwritablePath) {
  EXPECT_THAT(get_input_error([&] { check_destination(".", true); }),
              HasSubstr("working directory"));
  EXPECT_THAT(
      get_input_error([&] { check_destination(directory / "config.json" / "below", true); }),
      HasSubstr("cannot write"));
}

TEST_F(SavingTest, FailedSaveKeepsOldDirectory) {
  save_embedder(output_directory, make_saved_embedder(), false);
  const auto throw_disk_full = [](const fs::path&) { throw Error("full"); };
  EXPECT_THROW(save_embedder(output_directory, make_saved_embedder("va"), true, throw_disk_full),
               Error);
  EXPECT_EQ(load_embedder().dimensions(), 64);
  EXPECT_EQ(count_entries(), 1);
}

}  // namespace
}  // namespace forevec::test
