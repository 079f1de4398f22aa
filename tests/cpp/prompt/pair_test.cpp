#include "prompt/pair.h"

#include <gmock/gmock.h>

#include <algorithm>
#include <random>

#include "support/input_error.h"
#include "support/tiny_tokenizer.h"

namespace forevec::test {
namespace {

TEST(EncodePair, AssignsTokenTypePerText) {
  const Tokenizer tokenizer = TinyTokenizer().load();
  const EncodedPair pair = encode_pair(tokenizer, "the", "a the", 10);
  EXPECT_EQ(format_tokens(tokenizer, pair.tokens), "▁the ▁a ▁the");
  EXPECT_THAT(pair.token_types, testing::ElementsAre(0, 1, 1));
  EXPECT_FALSE(pair.is_truncated);
}

// The reference removes one token at a time from the longer text. On a tie it removes from the text
// that was shorter at first, as the tokenizers library does.
TEST(EncodePair, TruncatesLongerTextFirst) {
  const Tokenizer tokenizer = TinyTokenizer().load();
  const auto make_text = [](int token_count) {
    std::string text = "the";
    for (int index = 1; index < token_count; ++index) text += " the";
    return text;
  };
  std::mt19937 random(1);
  for (int trial = 0; trial < 200; ++trial) {
    const int max_tokens = 2 + static_cast<int>(random() % 30);
    const int max_count = trial % 2 == 0 ? 30 : 1000;
    int first_count = 1 + static_cast<int>(random() % max_count);
    int second_count = 1 + static_cast<int>(random() % max_count);
    const EncodedPair pair =
        encode_pair(tokenizer, make_text(first_count), make_text(second_count), max_tokens);
    EXPECT_EQ(pair.is_truncated, first_count + second_count > max_tokens);

    const bool is_first_longer = first_count > second_count;
    while (first_count + second_count > max_tokens) {
      const bool is_tie = first_count == second_count;
      --((is_tie ? !is_first_longer : first_count > second_count) ? first_count : second_count);
    }
    EXPECT_EQ(std::ranges::count(pair.token_types, 0), first_count);
    EXPECT_EQ(std::ranges::count(pair.token_types, 1), second_count);
  }
}

TEST(EncodePair, RejectsMaxTokensBelowOnePerText) {
  EXPECT_THAT(get_input_error([] { return encode_pair(TinyTokenizer().load(), "a", "b", 1); }),
              testing::HasSubstr("max_tokens=1"));
}

}  // namespace
}  // namespace forevec::test
