#include "cluster/distinctive_words.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <ranges>
#include <unordered_map>

#include "ffi/words.h"

namespace forevec {
namespace {

using DocumentCounts = std::unordered_map<std::string, double>;

bool is_candidate(const std::string& word) {
  constexpr std::size_t max_word_bytes = 40;
  return word.size() > 2 && word.size() <= max_word_bytes &&
         word.find_first_not_of("0123456789.,") != std::string::npos;
}

// Function words are short in every language, and occur in every cluster. So a shorter word needs a
// higher ratio of its frequencies inside and outside the cluster, and scores lower.
double score_word(const std::string& word, double cluster_frequency, double other_frequency) {
  const double length = std::min<std::size_t>(word.size(), 7);
  const double min_ratio = length <= 3 ? 8 : length == 4 ? 5 : 3;
  return cluster_frequency < min_ratio * other_frequency
             ? 0
             : length * cluster_frequency * std::log(cluster_frequency / other_frequency);
}

}  // namespace

Words get_unique_words(std::string_view text) {
  Words words = split_lowercase_words(text);
  std::ranges::sort(words);
  words.erase(std::ranges::unique(words).begin(), words.end());
  return words;
}

std::vector<Words> find_distinctive_words(const TextsByCluster& clusters) {
  constexpr std::size_t max_word_count = 6;
  std::vector<DocumentCounts> counts(clusters.size());
  DocumentCounts totals;
  double total_text_count = 0;
  for (auto [texts, cluster_counts] : std::views::zip(clusters, counts)) {
    total_text_count += texts.size();
    for (const std::string_view text : texts) {
      for (const std::string& word : get_unique_words(text)) {
        ++cluster_counts[word];
        ++totals[word];
      }
    }
  }

  std::vector<Words> words(clusters.size());
  for (auto [texts, cluster_counts, cluster_words] : std::views::zip(clusters, counts, words)) {
    const double text_count = texts.size();
    std::vector<std::pair<double, std::string>> ranking;
    for (const auto& [word, count] : cluster_counts) {
      if (count < (text_count > 6 ? 3 : 2) || !is_candidate(word)) continue;
      // A few uses of a short word are likely to be a function word's, by chance.
      if (word.size() <= 4 && count < std::min(8.0, text_count / 2)) continue;
      const double other_frequency =
          (totals[word] - count + 0.5) / (total_text_count - text_count + 1);
      const double score = score_word(word, count / text_count, other_frequency);
      if (score > 0) ranking.emplace_back(score, word);
    }
    std::ranges::sort(ranking, std::greater());
    for (const auto& [score, word] : ranking | std::views::take(max_word_count)) {
      if (score >= ranking[0].first / 4) cluster_words.push_back(word);
    }
  }
  return words;
}

}  // namespace forevec
