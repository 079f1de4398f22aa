#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "tokenizer/tokenizer.h"

namespace forevec::search {

struct Passage {
  ByteRange bytes;  // Of its row's text.
  // These are as in SearchHit, and are set only in a document.
  std::string heading;
  int start_line = 0;
  int end_line = 0;
};

// The delimiters after which a text may be split, grouped in descending priority.
std::span<const std::vector<std::string_view>> get_delimiter_groups();

// The start of the UTF-8 character that contains `offset`, or the text's size if that is smaller.
std::size_t find_character_start(std::string_view text, std::size_t offset);

// `range` without the whitespace at its ends. Nullopt if it is blank.
std::optional<ByteRange> trim_range(std::string_view text, ByteRange range);

// Splits `text` into `part_count` ranges of similar size, preferring paragraph, sentence and then
// word boundaries. Trims surrounding whitespace, so a blank text gives no ranges.
std::vector<ByteRange> split_evenly(std::string_view text, std::size_t part_count);

// Splits `text` into the fewest passages that average at most `passage_tokens` tokens.
std::vector<Passage> split_passages(std::string_view text, const Tokenizer& tokenizer,
                                    int passage_tokens);

}  // namespace forevec::search
