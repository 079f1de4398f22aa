#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace forevec {

using Words = std::vector<std::string>;
using TextsByCluster = std::vector<std::vector<std::string_view>>;

// The lower-case words of `text`, sorted and without duplicates.
Words get_unique_words(std::string_view text);

// Returns, for each cluster, the words that are much more frequent in its texts than in the others,
// by descending score.
// It needs no stop list, so it works in any language.
std::vector<Words> find_distinctive_words(const TextsByCluster& clusters);

}  // namespace forevec
