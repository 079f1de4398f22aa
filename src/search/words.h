#pragma once

#include <string>
#include <string_view>

namespace forevec::search {

// Valid UTF-8, rewritten so that SQLite's tokenizer finds its words. Letter forms are folded, and
// names such as C++ and C# become words of their own. Scripts that use no spaces become their pairs
// of neighbouring characters, and Chinese characters also count alone.
std::string segment_words(std::string_view text);

}  // namespace forevec::search
