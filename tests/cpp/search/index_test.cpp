#include "forevec/index.h"

#include <gmock/gmock.h>

#include <future>
#include <map>
#include <random>
#include <set>

#include "embed/fixture.h"

namespace forevec::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using Rows = std::vector<IndexRow>;

Texts get_hit_ids(const SearchResults& results) {
  Texts hit_ids;
  for (const SearchHit& hit : results.hits) hit_ids.push_back(hit.id);
  return hit_ids;
}

std::string make_random_text(std::mt19937& random, int word_count) {
  std::string text;
  while (word_count-- > 0) text += fmt::format("w{} ", random() % 30);
  return text;
}

class IndexTest : public TinyModelTest {
 protected:
  [[nodiscard]] Index open_index(const std::string& name = "index.db") const {
    return Index(directory / name,
                 make_options({.prompt_template = "plain", .layers = "0"}, Precision::int8));
  }

  // Expects both indexes to return the same rows, scores and passages.
  static void expect_same_results(const Index& actual_index, const Index& expected_index,
                                  SearchRequest request) {
    request.k = 10'000;
    const auto get_hits_by_id = [&](const Index& index) {
      std::map<std::string, SearchHit> hits;
      for (const SearchHit& hit : index.search(request).hits) hits[hit.id] = hit;
      return hits;
    };
    const auto expected = get_hits_by_id(expected_index);
    const auto actual = get_hits_by_id(actual_index);
    ASSERT_EQ(actual.size(), expected.size());
    for (const auto& [id, hit] : expected) {
      EXPECT_NEAR(actual.at(id).score, hit.score, 5e-3);
      EXPECT_EQ(actual.at(id).text, hit.text);
      EXPECT_EQ(actual.at(id).columns, hit.columns);
    }
  }

  TemporaryDirectory directory;
};

TEST_F(IndexTest, IncrementalUpdatesMatchFreshIndex) {
  std::mt19937 random(1);
  const Index index = open_index();
  std::map<std::string, IndexRow> rows;
  for (int round = 0; round < 6; ++round) {
    std::map<std::string, IndexRow> batch;
    for (int count = 0; count < 70; ++count) {
      const std::string id = std::to_string(random() % 200);
      const std::string text = make_random_text(random, static_cast<int>(random() % 12));
      rows[id] = batch[id] = {id, text, "", {{"round", std::to_string(round)}}};
    }
    Rows new_rows;
    for (const auto& [id, row] : batch) new_rows.push_back(row);
    index.add(new_rows,
              {.instructions = round == 3 ? Texts{"Why?"} : Texts{}, .passage_tokens = 12});
    ASSERT_FALSE(index.search({.query = "w1"}).hits.empty());  // Populates the vector cache.
    for (int count = 0; count < 8; ++count) {
      const auto removed_row = rows.extract(std::next(rows.begin(), random() % rows.size()));
      EXPECT_EQ(index.remove(Texts{removed_row.key()}), 1);
    }
  }

  Rows remaining_rows;
  for (const auto& [id, row] : rows) remaining_rows.push_back(row);
  const Index fresh_index = open_index("fresh.db");
  ASSERT_GT(fresh_index.add(remaining_rows, {{"Why?"}, 12}).embedded_passages, 256);
  for (const SearchMode mode : {SearchMode::hybrid, SearchMode::dense, SearchMode::keyword}) {
    expect_same_results(index, fresh_index, {.query = "w3 w17", .mode = mode});
  }
  expect_same_results(index, fresh_index,
                      {.query = "w3", .instruction = "Why?", .where = {{"round", {"1"}}}});
  EXPECT_EQ(index.add(remaining_rows).unchanged, remaining_rows.size());
}

TEST_F(IndexTest, ReturnsKRowsWhenOneRowHasAllTopPassages) {
  std::string book;
  for (int count = 0; count < 200; ++count) book += "the parcel. ";
  const Index index = open_index();
  index.add(Rows{{"book", book}, {"a", "zzz"}, {"b", "qqq"}}, {.passage_tokens = 12});
  const Texts hit_ids =
      get_hit_ids(index.search({.query = "the parcel.", .k = 3, .mode = SearchMode::dense}));
  EXPECT_THAT(hit_ids, ElementsAre("book", testing::_, testing::_));
}

TEST_F(IndexTest, BatchReturnsKRowsWhenOneRowHasAllTopPassages) {
  std::string book;
  for (int count = 0; count < 300; ++count) book += "the parcel. ";
  const Index index = open_index();
  index.add(Rows{{"book", book}, {"a", "zzz"}, {"b", "qqq"}}, {.passage_tokens = 12});
  const SearchRequest request{.k = 3, .mode = SearchMode::dense};
  const Texts queries = {"the parcel.", "zzz", "qqq"};
  const std::vector<SearchResults> batch = index.search_batch(queries, request);
  EXPECT_THAT(get_hit_ids(batch.at(0)), ElementsAre("book", testing::_, testing::_));
  EXPECT_THAT(get_hit_ids(batch.at(2)), ElementsAre("b", testing::_, testing::_));
}

TEST_F(IndexTest, WarmSearchSeesAnotherWritersRowsAndColumns) {
  const Index reader = open_index();
  const SearchRequest request{.query = "parcel", .filters = {"price>5"}};
  open_index().add(
      Rows{{"a", "parcel", "", {{"price", "9"}}}, {"b", "parcel", "", {{"price", "1"}}}});
  EXPECT_THAT(get_hit_ids(reader.search(request)), ElementsAre("a"));
  open_index().add(
      Rows{{"a", "parcel", "", {{"price", "2"}}}, {"c", "box", "", {{"price", "10"}}}});
  EXPECT_THAT(get_hit_ids(reader.search(request)), ElementsAre("c"));
}

TEST_F(IndexTest, EmbedderOutlivesItsIndex) {
  open_index().add(Rows{{"a", "parcel"}});
  const Embedder embedder =
      Index(directory / "index.db", {.precision = Precision::int8}).get_embedder();
  const Embedder expected(
      make_options({.prompt_template = "plain", .layers = "0"}, Precision::int8));
  EXPECT_EQ(embed_text(embedder, "parcel"), embed_text(expected, "parcel"));
}

TEST(SearchJson, RequestBeyondALimitIsRejected) {
  const SearchLimits limits{
      .max_queries = 2, .max_text_bytes = 4, .max_filters = 2, .max_k = 20, .max_total_hits = 30};
  const auto get_error = [&](const char* json) {
    return get_input_error([&] { return parse_search_request(json, limits); });
  };
  EXPECT_THAT(get_error(R"({"queries": ["a", "b", "c"]})"), HasSubstr("limit is 2"));
  EXPECT_THAT(get_error(R"({"queries": ["a", "b"], "k": 16})"), HasSubstr("30 hits"));
  EXPECT_THAT(get_error(R"({"query": "abcde"})"), HasSubstr("5 bytes"));
  EXPECT_THAT(get_error(R"({"k": 21})"), HasSubstr("from 1 to 20"));
  EXPECT_THAT(get_error(R"({"where": {"a": [1, 2]}, "path": "a"})"), HasSubstr("conditions"));
  EXPECT_THAT(get_error(R"({"top_k": 1})"), HasSubstr("top_k"));
  EXPECT_THAT(parse_search_request(R"({"where": {"a": [1, "x"]}})", limits).request.where.at("a"),
              ElementsAre("1", "x"));
}

TEST_F(IndexTest, SearchesSingleRowIndex) {
  const Index index = open_index();
  index.add(Rows{{"a", "parcel"}});
  EXPECT_NEAR(index.search({.query = "parcel", .mode = SearchMode::dense}).hits.at(0).score, 1,
              1e-3);
  EXPECT_EQ(index.search({.query = "other"}).hits.at(0).score, 0);
  EXPECT_TRUE(index.search({.like = "a"}).hits.empty());
  index.remove(Texts{"a"});
  EXPECT_TRUE(index.search({.query = "parcel"}).hits.empty());
}

TEST_F(IndexTest, RemoveIsAtomic) {
  const Index index = open_index();
  index.add(Rows{{"a", "one", "x"}, {"a", "two", "y"}, {"b", "three", "y"}});
  EXPECT_THAT(get_input_error([&] { return index.remove(Texts{"b", "c"}); }), HasSubstr("no row"));
  EXPECT_THAT(get_input_error([&] { return index.remove(Texts{"b", "a"}); }),
              HasSubstr("--source"));
  EXPECT_EQ(index.remove(Texts{"a", "a"}, "x"), 1);
  EXPECT_EQ(index.remove_source("y"), 2);
}

// `hook` runs once, while the outer call is embedding its batch.
IndexRequest make_hooked_request(const std::function<void()>& hook, Texts instructions = {}) {
  return {
      .instructions = std::move(instructions),
      .progress = [hook, has_run = false](std::string_view, std::int64_t, std::int64_t) mutable {
        if (!std::exchange(has_run, true)) hook();
      }};
}

TEST_F(IndexTest, InterleavedIndexersMatchFreshIndex) {
  const Rows initial_rows = {{"a", "one"}, {"b", "two"}, {"c", "three"}};
  const Index index = open_index();
  index.add(Rows{initial_rows[0]});
  index.add(initial_rows, make_hooked_request([&] { open_index().add({}, {{"Why?"}}); }));
  index.add({}, make_hooked_request([&] { open_index().add(Rows{{"b", "changed"}}); }, {"Who?"}));

  const Index fresh_index = open_index("fresh.db");
  fresh_index.add(Rows{initial_rows[0], {"b", "changed"}, initial_rows[2]}, {{"Why?", "Who?"}});
  for (const char* instruction : {"", "Why?", "Who?"}) {
    expect_same_results(index, fresh_index, {.query = "two", .instruction = instruction});
  }
}

TEST_F(IndexTest, IncompleteAspectFallsBackToReranking) {
  const Index index = open_index();
  index.add(Rows{{"a", "one"}, {"b", "two"}});
  EXPECT_THROW(index.add({}, make_hooked_request([] { throw Error("stop"); }, {"Why?"})), Error);
  const SearchRequest request{.query = "two", .instruction = "Why?"};
  EXPECT_EQ(index.search(request).reranked, 2);
  EXPECT_THAT(get_input_error([&] { index.export_parquet(directory / "a.parquet"); }),
              HasSubstr("finish"));
  EXPECT_EQ(index.add({}).embedded_passages, 2);
  EXPECT_EQ(index.search(request).reranked, 0);
}

TEST_F(IndexTest, CandidateCountIncludesDefaultOfSecondStage) {
  const Index index = open_index();
  index.add(Rows{{"a", "one"}}, {.instructions = {"Why?"}});
  EXPECT_EQ(index.count_candidates({.k = 3, .instruction = "Why?"}), 3);
  SearchRequest request{.k = 3, .instruction = "Who?"};
  EXPECT_EQ(index.count_candidates(request), 50);
  request.candidates = 7;
  EXPECT_EQ(index.count_candidates(request), 7);
}

TEST_F(IndexTest, SupportsConcurrentAddAndSearch) {
  const Index index = open_index();
  std::vector<std::future<Texts>> tasks;
  for (const std::string name : {"one", "two", "three", "four"}) {
    tasks.push_back(std::async(std::launch::async, [=] {
      index.add(Rows{{name, name}});
      return get_hit_ids(index.search({.query = name, .k = 1}));
    }));
  }
  std::set<std::string> top_ids;
  for (auto& task : tasks) top_ids.insert(task.get().at(0));
  EXPECT_EQ(top_ids.size(), 4);
}

TEST_F(IndexTest, RejectsInvalidRowsBeforeCreatingFile) {
  const auto get_add_error = [&](const Rows& rows) {
    return get_input_error([&] { return open_index().add(rows); });
  };
  EXPECT_THAT(get_add_error({{"a", "one"}, {"a", "two"}}), HasSubstr("row 1 and row 2"));
  EXPECT_THAT(get_add_error({{"a", "\xff"}}), HasSubstr("UTF-8"));
  EXPECT_THAT(get_add_error({{"a", std::string(17 << 20, 'x')}}), HasSubstr("16 MiB"));
  EXPECT_TRUE(std::filesystem::is_empty(directory.path()));
}

// Existing indexes must stay readable: never fix a failure by regenerating the fixture. It was
// built by `forevec index` with TinyModel{} from examples/tickets.csv and one Chinese text.
TEST_F(IndexTest, OpensFormat1) {
  std::filesystem::copy(FIXTURE_DIRECTORY "/format-1.db", directory / "old.db");
  const Index index(directory / "old.db", make_options());
  const SearchRequest keyword_request{.query = "包裹", .mode = SearchMode::keyword};
  const SearchHit hit = index.search(keyword_request).hits.at(0);
  EXPECT_EQ(hit.text, "我的包裹一直没有到。");
  for (const char* aspect : {"", "What went wrong?"}) {
    const SearchResults results =
        index.search({.query = hit.text, .mode = SearchMode::dense, .instruction = aspect});
    EXPECT_EQ(results.reranked, 0);
    EXPECT_EQ(results.hits.at(0).id, hit.id);
    EXPECT_NEAR(results.hits.at(0).score, 1, 1e-4);
  }
  const SearchHit stemmed_hit =
      index.search({.query = "teapots", .mode = keyword_request.mode}).hits.at(0);
  EXPECT_EQ(stemmed_hit.source + " " + stemmed_hit.id, "tickets.csv 003");

  EXPECT_EQ(index.add(Rows{{"new", "a new row"}}).added, 1);
  EXPECT_EQ(index.remove(Texts{hit.id}), 1);
  EXPECT_TRUE(index.search(keyword_request).hits.empty());
  EXPECT_EQ(index.search({.like = "new", .k = 100}).hits.size(), 40);
}

}  // namespace
}  // namespace forevec::test
