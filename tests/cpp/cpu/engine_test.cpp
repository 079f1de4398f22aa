#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <atomic>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <numeric>
#include <thread>
#include <vector>

#include "backends/cpu/cpu_engine.h"
#include "cpu/random_generator.h"
#include "model/model.h"
#include "support/input_error.h"
#include "support/tiny_model.h"

namespace forevec::cpu {
namespace {

namespace fs = std::filesystem;
using Values = std::vector<float>;

std::vector<Token> make_tokens(int length, unsigned seed) {
  return test::RandomGenerator(seed).sample_integers(length, 0, 255);
}

Batch make_batch(const std::vector<Token>& tokens) {
  return {tokens, {{.row_count = static_cast<int>(tokens.size())}}};
}

PoolingIndices make_row_range(int first_row, int end) {
  PoolingIndices pool(end - first_row);
  std::ranges::iota(pool, first_row);
  return pool;
}

constexpr std::array sites{Site::value, Site::attention, Site::aligned, Site::hidden};

class CpuEngine : public testing::Test {
 protected:
  void SetUp() override {
    setenv("FOREVEC_CACHE", cache_directory.c_str(), 1);
    test::TinyModel().write(directory / "model");
  }

  std::unique_ptr<Engine> create_engine(Precision precision = Precision::int8,
                                        int thread_count = 2) {
    const Model model = load_model(directory / "model");
    const auto count_preparations = [this](std::string_view, std::int64_t done,
                                           std::int64_t total) {
      preparation_count += done == total ? 1 : 0;
    };
    return make_engine(model.config, model.weights,
                       {precision, thread_count, make_tokens(40, 0), count_preparations, false,
                        make_tokens(80, 2)});
  }

  static Values embed_last_token(Engine& engine, Site site = Site::hidden, int layer = 2,
                                 const YieldCallback& on_yield = {}) {
    return engine.run(make_batch(make_tokens(20, 1)), {{site, {layer}, {{19}}}}, on_yield)[0]
        .values;
  }

  [[nodiscard]] std::vector<fs::path> list_cache_entries() const {
    return {fs::directory_iterator(cache_directory), fs::directory_iterator()};
  }

  test::TemporaryDirectory directory;
  fs::path cache_directory = directory / "cache";
  std::atomic<int> preparation_count = 0;
};

TEST_F(CpuEngine, LowerPrecisionsStayCloseToF32) {
  constexpr int row_count = 40;
  std::vector<PoolingIndices> pools(row_count);
  for (int row = 0; row < row_count; ++row) pools[row] = {row};
  for (const Site site : sites) {
    const auto compute_vectors = [&](Precision precision) {
      return create_engine(precision)->run(make_batch(make_tokens(row_count, 1)),
                                           {{site, {2}, pools}}, {})[0];
    };
    const Matrix expected = compute_vectors(Precision::f32);
    const auto expect_close = [&](Precision precision, double min_mean_cosine, double min_cosine) {
      const Matrix actual = compute_vectors(precision);
      double sum = 0;
      for (int row = 0; row < row_count; ++row) {
        const double cosine = test::cosine(actual.row(row), expected.row(row));
        EXPECT_GT(cosine, min_cosine);
        sum += cosine;
      }
      EXPECT_GT(sum / row_count, min_mean_cosine);
    };
    expect_close(Precision::bf16, 0.9999, 0.9995);
    expect_close(Precision::int8, 0.999, 0.995);
  }
}

TEST_F(CpuEngine, PrefixSharingAndThreadCountAreBitExact) {
  const auto prefix = make_tokens(70, 1);
  const auto other_suffix = make_tokens(200, 2);
  const auto suffix = make_tokens(9, 3);
  Batch unshared_batch = make_batch(prefix);
  unshared_batch.tokens.insert(unshared_batch.tokens.end(), suffix.begin(), suffix.end());
  unshared_batch.segments[0].row_count = 79;
  Batch shared_batch{prefix, {{0, 70, 0, {}}, {70, 200, 70, 0}, {270, 9, 70, 0}}};
  shared_batch.tokens.insert(shared_batch.tokens.end(), other_suffix.begin(), other_suffix.end());
  shared_batch.tokens.insert(shared_batch.tokens.end(), suffix.begin(), suffix.end());
  PoolingIndices shared_rows = make_row_range(0, 70);
  for (const int row : make_row_range(270, 279)) shared_rows.push_back(row);

  const auto single_thread_engine = create_engine(Precision::int8, 1);
  single_thread_engine->prepare(3);
  fs::remove_all(cache_directory);
  const auto three_thread_engine = create_engine(Precision::int8, 3);
  for (const Site site : sites) {
    EXPECT_EQ(single_thread_engine
                  ->run(unshared_batch, {{site, {1, 2}, {make_row_range(0, 79), {78}}}}, {})[0]
                  .values,
              three_thread_engine->run(shared_batch, {{site, {1, 2}, {shared_rows, {278}}}}, {})[0]
                  .values);
  }
}

TEST_F(CpuEngine, PrefixCacheIsBitExactAndMissesOnDifferentTrie) {
  const auto warm_engine = create_engine();
  const std::vector<BatchOutputRequest> requests{{Site::hidden, {2}, {{34}, {39}}}};
  // The tokens are constant, but the third segment's parent varies.
  for (const int parent : {0, 0, 1, 1, 0}) {
    Batch batch{make_tokens(40, 1),
                {{0, 10}, {10, 10}, {20, 10, 10, parent}, {30, 5, 20, 2}, {35, 5, 10, 1}}};
    const Values expected = create_engine()->run(batch, requests, {})[0].values;
    batch.cacheable_prefix_length = 30;
    EXPECT_EQ(warm_engine->run(batch, requests, {})[0].values, expected);
    std::swap(batch.tokens[3], batch.tokens[4]);
    EXPECT_EQ(warm_engine->run(batch, requests, {})[0].values,
              create_engine()->run(batch, requests, {})[0].values);
  }
}

TEST_F(CpuEngine, PartialPrefixCacheHitIsBitExact) {
  const auto warm_engine = create_engine();
  const std::vector<BatchOutputRequest> requests{{Site::hidden, {2}, {{59}}}};
  // Each batch shares 30 tokens with the others. A repeated seed reads the extended entry.
  for (const unsigned seed : {3, 4, 4, 5, 3}) {
    Batch batch = make_batch(make_tokens(60, seed));
    std::ranges::copy(make_tokens(30, 1), batch.tokens.begin());
    const Values expected = create_engine()->run(batch, requests, {})[0].values;
    batch.cacheable_prefix_length = 50;
    EXPECT_EQ(warm_engine->run(batch, requests, {})[0].values, expected);
  }
}

TEST_F(CpuEngine, OnlyFewShotPrefixIsStoredOnDiskAndLoadsBitExactly) {
  const auto run_new_engine = [&](unsigned seed, int prefix_length) {
    Batch batch = make_batch(make_tokens(80, seed));
    batch.cacheable_prefix_length = prefix_length;
    return create_engine()->run(batch, {{Site::hidden, {2}, {{79}}}}, {})[0].values;
  };
  const Values expected = run_new_engine(2, 0);
  const std::vector<fs::path> weight_entries = list_cache_entries();
  run_new_engine(3, 70);
  EXPECT_EQ(list_cache_entries().size(), weight_entries.size());

  EXPECT_EQ(run_new_engine(2, 70), expected);
  std::vector<fs::path> new_entries = list_cache_entries();
  std::erase_if(new_entries,
                [&](const auto& path) { return std::ranges::contains(weight_entries, path); });
  ASSERT_EQ(new_entries.size(), 1);
  fs::create_hard_link(new_entries[0], directory / "link");
  EXPECT_EQ(run_new_engine(2, 70), expected);
  EXPECT_TRUE(fs::equivalent(new_entries[0], directory / "link"));  // A miss would replace it.
}

TEST_F(CpuEngine, SkippingUnrequestedOutputsIsBitExact) {
  const auto engine = create_engine();
  for (const Site site : sites) {
    const auto deeper_results =
        engine->run(make_batch(make_tokens(20, 1)),
                    {{site, {1}, {{19}}}, {Site::hidden, {2}, {make_row_range(0, 20)}}}, {});
    EXPECT_EQ(embed_last_token(*engine, site, 1), deeper_results[0].values);
  }
}

TEST_F(CpuEngine, YieldCallbackMayRunNestedBatchOrThrow) {
  const auto engine = create_engine();
  Values nested_result;
  const Values outer_result = embed_last_token(*engine, Site::hidden, 1,
                                               [&] { nested_result = embed_last_token(*engine); });
  EXPECT_THROW(embed_last_token(*engine, Site::hidden, 2, [] { throw std::logic_error("stop"); }),
               std::logic_error);
  EXPECT_EQ(nested_result, embed_last_token(*engine));
  EXPECT_EQ(outer_result, embed_last_token(*engine, Site::hidden, 1));
}

TEST_F(CpuEngine, LongTextYieldsWithinLayer) {
  const auto engine = create_engine();
  const Batch batch = make_batch(make_tokens(1100, 1));
  const std::vector<BatchOutputRequest> requests{{Site::hidden, {0}, {make_row_range(0, 1100)}}};
  int yield_count = 0;
  const YieldCallback on_yield = [&] {
    ++yield_count;
    embed_last_token(*engine);
  };
  EXPECT_EQ(engine->run(batch, requests, on_yield)[0].values,
            engine->run(batch, requests, {})[0].values);
  EXPECT_GT(yield_count, 1);
}

TEST_F(CpuEngine, PreparesOnlyRequestedLayersOnce) {
  const Values shallow_result = embed_last_token(*create_engine(), Site::value, 1);
  EXPECT_EQ(list_cache_entries().size(), 2);
  EXPECT_EQ(embed_last_token(*create_engine(), Site::value, 1), shallow_result);
  EXPECT_EQ(preparation_count, 1);

  const Values deep_result = embed_last_token(*create_engine());
  fs::remove_all(cache_directory);
  EXPECT_EQ(embed_last_token(*create_engine()), deep_result);
}

TEST_F(CpuEngine, ChangedWeightsCauseCacheMiss) {
  const Values original_result = embed_last_token(*create_engine());
  test::TinyModel{.seed = 2}.write(directory / "model");
  const Values changed_result = embed_last_token(*create_engine());
  EXPECT_NE(changed_result, original_result);
  fs::remove_all(cache_directory);
  EXPECT_EQ(embed_last_token(*create_engine()), changed_result);
}

TEST_F(CpuEngine, CorruptCacheEntriesAreRebuilt) {
  const Values expected = embed_last_token(*create_engine());
  const auto files = list_cache_entries();
  fs::copy_file(files[0], files[1], fs::copy_options::overwrite_existing);
  fs::resize_file(files[0], 1000);
  std::fstream(files[2]).seekp(9000) << "damage";
  EXPECT_EQ(embed_last_token(*create_engine()), expected);
  EXPECT_EQ(embed_last_token(*create_engine()), expected);
  EXPECT_EQ(preparation_count, 2);
}

TEST_F(CpuEngine, RunsWithUnwritableCache) {
  const Values expected = embed_last_token(*create_engine());
  setenv("FOREVEC_CACHE", (directory.write("file", "") / "below").c_str(), 1);
  EXPECT_EQ(embed_last_token(*create_engine()), expected);
  EXPECT_EQ(preparation_count, 2);
}

TEST_F(CpuEngine, ConcurrentEnginesShareCache) {
  Values second_result;
  std::thread other_thread(
      [&] { second_result = embed_last_token(*create_engine(Precision::int8, 1)); });
  const Values first_result = embed_last_token(*create_engine(Precision::int8, 1));
  other_thread.join();
  preparation_count = 0;
  EXPECT_EQ(first_result, second_result);
  EXPECT_EQ(embed_last_token(*create_engine()), first_result);
  EXPECT_EQ(preparation_count, 0);
  EXPECT_EQ(list_cache_entries().size(), 3);
}

TEST_F(CpuEngine, OversizedModelErrorStatesRequiredMemory) {
  Model model = load_model(directory / "model");
  model.config.hidden_size = 1'000'000;
  model.config.mlp_size = 1'000'000;
  const auto oversized_engine =
      make_engine(model.config, model.weights, {.precision = Precision::f32});
  EXPECT_THAT(test::get_input_error([&] { oversized_engine->prepare(3); }),
              testing::HasSubstr("3 layers of this model need 60003.8 GB"));
}

}  // namespace
}  // namespace forevec::cpu
