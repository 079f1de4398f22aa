#include <gmock/gmock.h>

#include <algorithm>
#include <random>
#include <string>
#include <vector>

#include "ffi/utf8.h"
#include "search/keywords.h"
#include "search/passages.h"
#include "search/ranking.h"

namespace forevec::search {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;
using Texts = std::vector<std::string>;

KeywordIndex make_keyword_index(const Texts& texts) {
  KeywordBlockBuilder builder;
  for (int slot = 0; slot < std::ssize(texts); ++slot) {
    builder.put(slot, slot + 1, extract_terms(texts[slot]), extract_terms(texts[slot]));
  }
  return {{std::make_shared<KeywordBlock>(builder.build())}, std::ssize(texts), 1};
}

// Returns the indices of the matching `texts` by descending score.
std::vector<int> search_keywords(const Texts& texts, std::string_view query) {
  const std::vector<double> scores =
      make_keyword_index(texts).compute_scores(extract_query_terms(query), Granularity::row);
  std::vector<int> indices;
  for (int index = 0; index < std::ssize(scores); ++index) {
    if (scores[index] > 0) indices.push_back(index);
  }
  std::ranges::stable_sort(indices, std::greater(), [&](int index) { return scores[index]; });
  return indices;
}

const Texts english_texts = {"The parcels never came", "near or not", "Café universities", ""};

TEST(Keywords, MatchesAnyWordByStem) {
  EXPECT_THAT(search_keywords(english_texts, "parcel—cafe"), ElementsAre(2, 0));
  EXPECT_THAT(search_keywords(english_texts, "university"), ElementsAre(2));
  EXPECT_THAT(search_keywords(english_texts, "cafe\u0301"), ElementsAre(2));
  EXPECT_THAT(search_keywords(english_texts, "❤️ｐａｒｃｅｌ"), ElementsAre(0));
}

TEST(Keywords, TreatsQuerySyntaxAsText) {
  EXPECT_THAT(search_keywords(english_texts, "parcel NOT never"), ElementsAre(0, 1));
  EXPECT_THAT(search_keywords(english_texts, "text: \"par* NEAR("), ElementsAre(1));
  EXPECT_THAT(search_keywords(english_texts, "?\"'); --"), IsEmpty());
  EXPECT_THAT(search_keywords(english_texts, ""), IsEmpty());
}

TEST(Keywords, MatchesWordsInScriptsWithoutSpaces) {
  const Texts texts = {"京都的北面有猫",
                       "我的包裹还在北京用iPhone",
                       "พัสดุของฉันยังไม่มาถึง",
                       "コーヒーを飲む",
                       "서울에서 살아요",
                       "अच्छी किताब",
                       "कातिब",
                       "كَتَبَ"};
  EXPECT_THAT(search_keywords(texts, "包裹"), ElementsAre(1));
  EXPECT_THAT(search_keywords(texts, "北京"), ElementsAre(1, 0));
  EXPECT_THAT(search_keywords(texts, "猫"), ElementsAre(0));
  EXPECT_THAT(search_keywords(texts, "iphone"), ElementsAre(1));
  EXPECT_THAT(search_keywords(texts, "พัสดุ"), ElementsAre(2));
  EXPECT_THAT(search_keywords(texts, "コーヒー"), ElementsAre(3));
  EXPECT_THAT(search_keywords(texts, "서울"), ElementsAre(4));
  EXPECT_THAT(search_keywords(texts, "किताब"), ElementsAre(5));
  EXPECT_THAT(search_keywords(texts, "كتب"), ElementsAre(7));
}

TEST(Keywords, MatchesFoldedLetterForms) {
  const Texts texts = {"Straße", "z Łodzi",  "Đơn hàng",  "άργησε οδός",
                       "ещё",    "ﬁlter",    "أريد مبلغ", "Acme™",
                       "ｺｰﾋｰ",   "Ｅ１０２", "İSTANBUL",  "pass\u00ADword"};
  const Texts queries = {"STRASSE", "lodzi", "don",      "ΟΔΟΣ", "еще",      "filters",
                         "اريـــد", "acme",  "コーヒー", "e102", "istanbul", "password"};
  for (int index = 0; index < std::ssize(queries); ++index) {
    EXPECT_THAT(search_keywords(texts, queries[index]), ElementsAre(index)) << queries[index];
  }
  EXPECT_THAT(search_keywords({"ガス", "カス"}, "ガス"), ElementsAre(0));
}

TEST(Keywords, DistinguishesLanguageNamesFromSingleLetters) {
  const Texts texts = {"The C++17 client", "用C#写的", "Vitamin C.", "count++ page#top"};
  EXPECT_THAT(search_keywords(texts, "c++"), ElementsAre(0));
  EXPECT_THAT(search_keywords(texts, "Ｃ＃?"), ElementsAre(1));
  EXPECT_THAT(search_keywords(texts, "C"), ElementsAre(2));
  EXPECT_THAT(search_keywords(texts, "count"), ElementsAre(3));
  EXPECT_THAT(search_keywords(texts, "page"), ElementsAre(3));
}

TEST(Keywords, LocalScoresMatchIndexOfSelectedPassages) {
  const QueryTerms query = extract_query_terms("cold soup cold");
  const auto local = make_keyword_index({"cold", "cold cold tea", "soup", "slow", "wet", "soup"})
                         .compute_local_scores(query, std::vector<std::size_t>{1, 3, 5});
  auto expected = make_keyword_index({"cold cold tea", "slow", "soup"})
                      .compute_scores(query, Granularity::passage);
  expected.resize(3);
  EXPECT_THAT(local, testing::Pointwise(testing::DoubleNear(1e-12), expected));
}

TEST(Keywords, RankingMergesParallelIndexRanges) {
  constexpr int block_count = 600;
  const std::vector<Term> terms = extract_terms("cold soup");
  KeywordIndex::BlockList blocks;
  for (int block = 0; block < block_count; ++block) {
    // A higher term frequency in each later match gives it a higher score.
    const std::vector<Term> row_terms =
        block % 200 == 199 ? std::vector(block / 200 + 1, terms[0]) : std::vector{terms[1]};
    KeywordBlockBuilder builder;
    builder.put(slots_per_block - 1, block + 1, row_terms, row_terms);
    blocks.push_back(std::make_shared<KeywordBlock>(builder.build()));
  }
  const std::vector<Candidate> ranking = rank_by_keywords(
      {blocks, block_count, 2}, extract_query_terms("cold"), {.top_k = 4, .thread_count = 2});
  const auto has_row_id = [](int row_id) { return testing::Field(&Candidate::row_id, row_id); };
  EXPECT_THAT(ranking, ElementsAre(has_row_id(600), has_row_id(400), has_row_id(200)));
}

TEST(KeywordBlock, LookupFindsExactlyTheStoredTerms) {
  std::mt19937_64 random(1);
  for (const int term_count : {0, 1, 2, 3000}) {
    std::vector<Term> terms(term_count);
    std::ranges::generate(terms, std::ref(random));
    if (term_count > 2) terms.append_range(std::vector<Term>{0, 1, ~Term{0}});
    KeywordBlockBuilder builder;
    builder.put(7, 1, terms, std::nullopt);
    const KeywordBlock block = builder.build();
    for (const Term term : terms) {
      ASSERT_EQ(block.find_postings(term).size(), 1);
      ASSERT_THAT(block.find_postings(term ^ 4), IsEmpty());
    }
    EXPECT_THAT(block.find_postings(random()), IsEmpty());
  }
}

Texts split_text(const std::string& text, std::size_t count) {
  Texts texts;
  for (const auto [begin, end] : split_evenly(text, count))
    texts.push_back(text.substr(begin, end - begin));
  return texts;
}

TEST(Passages, SplitsAtStrongestNearbyBoundary) {
  EXPECT_THAT(split_text("One two three four.\n\nFive. Six seven eight nine ten.", 2),
              ElementsAre("One two three four.", "Five. Six seven eight nine ten."));
  EXPECT_THAT(split_text(" One two three four. Five six seven eight nine.\n", 2),
              ElementsAre("One two three four.", "Five six seven eight nine."));
  EXPECT_THAT(split_text(" \n\t", 1), IsEmpty());
}

TEST(Passages, SplitPreservesTextAndBalancesSizes) {
  const Texts fragments = {"word", " ", ". ", "\n\n", "汉字", "。", "🙂", "é"};
  const auto strip_white_space = [](std::string text) {
    std::erase_if(text, [](char byte) { return byte == ' ' || byte == '\n'; });
    return text;
  };
  std::mt19937 random(1);
  for (int trial = 0; trial < 300; ++trial) {
    std::string text;
    const std::size_t first_fragment = random() % fragments.size();
    for (std::size_t remaining_count = random() % 200; remaining_count > 0; --remaining_count) {
      text += fragments[first_fragment + random() % (fragments.size() - first_fragment)];
    }
    const std::size_t count = 1 + random() % 12;
    std::string joined_text;
    for (const std::string& part : split_text(text, count)) {
      require_utf8(part, "a passage");
      EXPECT_LE(part.size(), 1.4 * text.size() / count + 4);
      joined_text += part;
    }
    ASSERT_EQ(strip_white_space(joined_text), strip_white_space(text));
  }
}

}  // namespace
}  // namespace forevec::search
