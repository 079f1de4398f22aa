#include <gmock/gmock.h>

#include <fstream>
#include <future>
#include <set>

#include "base/file.h"
#include "base/json.h"
#include "embed/fixture.h"
#include "forevec/index.h"
#include "recipe/enum_names.h"
#include "search/database.h"
#include "search/names.h"
#include "search/terms.h"

namespace forevec::test {
namespace {

namespace fs = std::filesystem;
using testing::HasSubstr;

class IndexUpdate : public TinyModelTest {
 protected:
  [[nodiscard]] Index open_index() const {
    return Index(path, make_options({.prompt_template = "plain", .layers = "0"}, Precision::int8));
  }

  TemporaryDirectory directory;
  fs::path path = directory / "index.db";
};

TEST_F(IndexUpdate, WarmSearchDetectsVectorCorruptedAfterLoading) {
  const Index index = open_index();
  index.add(std::vector<IndexRow>{{"a", "one"}, {"b", "two"}});
  ASSERT_EQ(index.search({.query = "one"}).hits.size(), 2);
  search::Database(path, false).execute("UPDATE blocks SET vectors = zeroblob(length(vectors))");
  EXPECT_THAT(get_input_error([&] { return index.search({.query = "one"}); }),
              HasSubstr("corrupt"));
}

TEST_F(IndexUpdate, LargeRemovalCommitsInBatchesAndErasesKeywords) {
  constexpr int row_count = 13'000;
  std::vector<IndexRow> rows{{"retained", "horse", "small"}};
  for (int id = 0; id < row_count; ++id) rows.push_back({std::to_string(id), "zebra", "large"});
  const Index index = open_index();
  index.add(std::span(rows).first(2));  // The other rows reuse this vector.
  index.add(rows);

  auto removal = std::async(std::launch::async, [&] { return index.remove_source("large"); });
  std::set<std::int64_t> observed_counts;
  search::Database database(path, false);
  while (removal.wait_for(std::chrono::milliseconds(1)) != std::future_status::ready) {
    observed_counts.insert(
        *database.select_integer("SELECT count(*) FROM rows WHERE source = 'large'"));
    EXPECT_EQ(index.search({.query = "horse", .mode = SearchMode::keyword}).hits.size(), 1);
  }
  EXPECT_EQ(removal.get(), row_count);
  EXPECT_THAT(observed_counts,
              testing::Contains(testing::AllOf(testing::Gt(0), testing::Lt(row_count))));
  const std::string content = read_file(path, 1 << 30);
  EXPECT_FALSE(content.contains("zebra"));
  const search::Term term = search::extract_terms("zebra").at(0);
  EXPECT_FALSE(
      content.contains(std::string_view(reinterpret_cast<const char*>(&term), sizeof term)));
}

TEST_F(IndexUpdate, ConcurrentIndexersDoNotOverwriteEachOthersGeneratedIds) {
  const IndexFiles files{.paths = {directory / "rows.txt"}, .keep_missing = true};
  std::ofstream(files.paths[0]) << "first\n";
  bool has_run = false;
  const Progress run_second_indexer = [&](std::string_view task, std::int64_t, std::int64_t) {
    if (task != "Indexing" || std::exchange(has_run, true)) return;
    std::ofstream(files.paths[0]) << "second\n";
    open_index().add_files(files);
  };
  EXPECT_THROW(open_index().add_files(files, {.progress = run_second_indexer}), Error);
  EXPECT_EQ(open_index().search({.query = "second"}).hits.at(0).text, "second");
}

// Version 0.1 wrote the index, with TinyModel{} in f32, and `results.json` holds its searches. A
// failure here is never fixed by writing them again.
class ReleasedIndex : public IndexUpdate {
 protected:
  ReleasedIndex() {
    fs::copy(FIXTURE_DIRECTORY "/released", directory.path(), fs::copy_options::recursive);
  }

  void expect_recorded_results(const Index& index) const {
    for (const Json& search : Json::read(directory / "results.json").items()) {
      const SearchResults results =
          index.search({.query = search.get<std::string>("query"),
                        .mode = parse_enum<SearchMode>("mode", search.get<std::string>("mode")),
                        .instruction = search.get<std::string>("instruction")});
      const std::vector<Json> expected_hits = search.at("hits").items();
      ASSERT_EQ(results.hits.size(), expected_hits.size());
      for (std::size_t rank = 0; rank < expected_hits.size(); ++rank) {
        const SearchHit& hit = results.hits[rank];
        EXPECT_EQ(hit.source, expected_hits[rank].get<std::string>("source"));
        EXPECT_EQ(hit.id, expected_hits[rank].get<std::string>("id"));
        EXPECT_NEAR(hit.score, expected_hits[rank].get<double>("score"), 2e-3);
      }
    }
  }

  [[nodiscard]] IndexSummary add_file(const Index& index, const char* name,
                                      IndexFiles files = {}) const {
    files.paths = {directory / name};
    return index.add_files(files);
  }
};

TEST_F(ReleasedIndex, SearchMatchesRecordedResultsWithoutModifyingFile) {
  const std::string content = read_file(path, 1 << 20);
  const Index index(path, make_options());
  expect_recorded_results(index);
  EXPECT_EQ(index.search({.query = "a", .where = {{"team", {"billing"}}}}).hits.size(), 1);
  EXPECT_TRUE(read_file(path, 1 << 20) == content);
}

TEST_F(ReleasedIndex, UnchangedSourcesKeepRecordedResults) {
  const Index index(path, make_options());
  EXPECT_EQ(add_file(index, "lines.txt").unchanged, 3);
  EXPECT_EQ(add_file(index, "notes").unchanged, 2);
  EXPECT_EQ(add_file(index, "months.xlsx", {.sheet = "Jan"}).unchanged, 2);
  EXPECT_EQ(add_file(index, "keyed.csv", {.columns = {"Body"}, .id_column = "Key"}).unchanged, 2);
  EXPECT_EQ(add_file(index, "keyed.csv").unchanged, 2);
  expect_recorded_results(index);
}

TEST_F(ReleasedIndex, MigrationEmbedsNothingAndKeepsRecordedResults) {
  const Index index(path, make_options());
  expect_recorded_results(index);  // The caches now hold format 1.
  EXPECT_EQ(Json::parse(index.describe(), "").get<int>("format"), 1);
  EXPECT_EQ(add_file(index, "notes").embedded_passages, 0);
  EXPECT_EQ(Json::parse(index.describe(), "").get<int>("format"), 2);
  expect_recorded_results(index);

  std::ofstream(directory / "notes/returns.md", std::ios::app) << "\n# Zebras\nStriped.\n";
  EXPECT_EQ(add_file(index, "notes").changed, 1);
  EXPECT_EQ(index.search({.query = "zebra", .mode = SearchMode::keyword}).hits.at(0).heading,
            "Zebras");
}

TEST_F(ReleasedIndex, UpdateKeepsRowIdsAndSheets) {
  const Index index(path, make_options());
  const std::string lines = read_file(directory / "lines.txt", 1 << 20);
  std::ofstream(directory / "lines.txt") << "inserted\n" << lines;
  const IndexSummary summary = add_file(index, "lines.txt");
  EXPECT_EQ(summary.unchanged, 3);
  EXPECT_EQ(index.search({.query = "inserted", .mode = SearchMode::keyword}).hits.at(0).id, "4");

  EXPECT_EQ(add_file(index, "months.xlsx", {.sheet = "Feb"}).added, 2);
  EXPECT_EQ(add_file(index, "months.xlsx", {.sheet = "Jan"}).unchanged, 2);
  EXPECT_EQ(add_file(index, "months.xlsx").unchanged, 4);
}

// Rows that are embedded now must use the stored recipe, not the current default.
TEST_F(ReleasedIndex, ReembeddedRowsKeepRecordedResults) {
  const Index index(path, make_options());
  EXPECT_EQ(index.remove_source("lines.txt"), 3);
  EXPECT_EQ(add_file(index, "lines.txt").embedded_passages, 3);
  expect_recorded_results(index);
}

}  // namespace
}  // namespace forevec::test
