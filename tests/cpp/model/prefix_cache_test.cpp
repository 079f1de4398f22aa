#include "model/prefix_cache.h"

#include <gtest/gtest.h>

#include <memory>
#include <vector>

namespace forevec::test {
namespace {

using TestPrefixCache = PrefixCache<int>;

auto make_cache_entry(const std::vector<Token>& tokens) {
  const int row_count = static_cast<int>(tokens.size());
  auto entry = std::make_shared<TestPrefixCache::Entry>(Batch{tokens, {{0, row_count}}}, row_count);
  entry->layers.resize(1);
  return entry;
}

TEST(PrefixCache, FindsLongestMatchAndEvictsOldestEntry) {
  TestPrefixCache cache({.kv_head_count = 1, .head_size = 1, .layers = {{}}}, 18);
  ASSERT_EQ(cache.max_cached_tokens(), 9);
  const auto count_matches = [&](const std::vector<Token>& tokens, int depth = 1) {
    return cache.find_longest_match(*make_cache_entry(tokens), depth).token_count;
  };
  cache.insert(make_cache_entry({1, 2, 3, 4}));
  const auto short_entry = make_cache_entry({1, 2});
  cache.insert(short_entry);
  EXPECT_EQ(count_matches({1, 2, 3, 9}), 3);
  EXPECT_EQ(count_matches({1, 2, 3, 9}, 2), 0);
  EXPECT_EQ(count_matches({2}), 0);
  EXPECT_EQ(cache.find_longest_match(*make_cache_entry({1, 2}), 1).entry, short_entry);

  cache.insert(make_cache_entry({5, 6, 7, 8}));
  EXPECT_EQ(count_matches({1, 2, 3, 4}), 2);
}

}  // namespace
}  // namespace forevec::test
