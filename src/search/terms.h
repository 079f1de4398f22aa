#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

namespace forevec::search {

// The XXH3 hash of a word's stem.
using Term = std::uint64_t;

// The terms of valid UTF-8, in order: `segment_words`, then SQLite's word splitter and its Porter
// stemmer. An index stores them, so a change here needs a new format version.
std::vector<Term> extract_terms(std::string_view text);

}  // namespace forevec::search
