#include "cluster/name_choice.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <functional>
#include <map>
#include <ranges>
#include <set>

namespace forevec {
namespace {

// Below both limits, a cluster is mixed.
constexpr double min_name_score = 0.003;
constexpr float min_unmixed_cohesion = 0.65F;

// The prompts are English, and so are the answers. "For", "no" and "not" can be answers.
Words get_content_words(std::string_view name) {
  static const std::set<std::string> function_words{
      "a",    "an",   "the",   "this",  "that", "these", "those", "of",  "to",  "in",
      "on",   "at",   "by",    "with",  "from", "as",    "and",   "or",  "but", "is",
      "are",  "was",  "were",  "be",    "been", "has",   "have",  "had", "i",   "my",
      "we",   "our",  "you",   "your",  "he",   "his",   "she",   "her", "it",  "its",
      "it's", "they", "their", "there", "what", "which"};
  Words words = get_unique_words(name);
  if (name != "IT") {
    std::erase_if(words, [](const std::string& word) { return function_words.contains(word); });
  }
  return words;
}

bool contains_word(const Words& words, std::string_view word) {
  return std::ranges::any_of(words, [&](const auto& other) { return is_same_word(word, other); });
}

// "Flight delays" and "delayed flights" are one name.
bool have_same_words(const Words& first, const Words& second) {
  return first.size() == second.size() &&
         std::ranges::all_of(first, [&](const auto& word) { return contains_word(second, word); });
}

// For each cluster, the fraction of its members that have a word in their answers or their text.
class SupportTable {
 public:
  explicit SupportTable(std::span<const NameEvidence> clusters) {
    for (const NameEvidence& cluster : clusters) {
      for (const auto& [member, words] : std::views::enumerate(cluster.member_words)) {
        for (const std::string& word : words) {
          occurrences_[word].emplace_back(member_counts_.size(), member);
        }
      }
      member_counts_.push_back(cluster.member_words.size());
    }
  }

  [[nodiscard]] std::vector<double> compute_support(const std::string& word) const {
    std::vector<std::pair<int, int>> members;
    const std::string prefix = word.substr(0, 3);  // All forms of a word share it.
    for (auto entry = occurrences_.lower_bound(prefix);
         entry != occurrences_.end() && entry->first.starts_with(prefix); ++entry) {
      if (is_same_word(entry->first, word)) members.append_range(entry->second);
    }
    std::ranges::sort(members);
    members.erase(std::ranges::unique(members).begin(), members.end());
    std::vector<double> support(member_counts_.size());
    for (const int cluster : std::views::keys(members)) support[cluster] += 1;
    std::ranges::transform(support, member_counts_, support.begin(), std::divides());
    return support;
  }

 private:
  std::map<std::string, std::vector<std::pair<int, int>>> occurrences_;  // Cluster and member.
  std::vector<int> member_counts_;
};

// The phrases, scored by their probability, and the most frequent one-word answers. The weight of
// those competes with a phrase only if most members give the answer.
std::vector<NameCandidate> collect_candidates(const NameEvidence& evidence) {
  std::vector<NameCandidate> candidates;
  const auto add_candidate = [&](const std::string& name, double probability) {
    Words words = get_content_words(name);
    if (!words.empty() && probability > 0)
      candidates.push_back({name, std::move(words), probability});
  };
  for (const auto& [phrase, probability] : evidence.phrases) add_candidate(phrase, probability);
  for (const AnswerFrequency& answer : std::views::take(evidence.answers, 5)) {
    add_candidate(answer.word, 0.1 * std::pow(answer.frequency, 3));
  }
  return candidates;
}

// The product over `words` of the smoothed ratio of their support in `cluster` to that in
// the other clusters. A word with a ratio below 1 describes other clusters, and is penalized.
double compute_lift(const Words& words, std::size_t cluster, const SupportTable& table) {
  constexpr double smoothing = 0.1;
  double total_lift = 1;
  double min_lift = 1;
  for (const std::string& word : words) {
    const std::vector<double> supports = table.compute_support(word);
    const double other_support =
        (std::ranges::fold_left(supports, 0.0, std::plus()) - supports[cluster]) /
        std::max<double>(supports.size() - 1, 1);
    const double lift = (supports[cluster] + smoothing) / (other_support + smoothing);
    total_lift *= lift;
    min_lift = std::min(min_lift, lift);
  }
  return total_lift * min_lift * min_lift;
}

// Phrases are decoded from a sample. In a larger cluster of low cohesion, the other members must
// support each word, or the phrase may describe only the sample.
bool is_unsupported(const Words& words, const NameEvidence& evidence, std::size_t cluster,
                    const SupportTable& table) {
  constexpr double min_word_support = 0.15;
  return evidence.member_words.size() > max_decoded_text_count &&
         evidence.cohesion < min_unmixed_cohesion &&
         std::ranges::any_of(
             words,
             [&](const std::string& word) {
               return table.compute_support(word)[cluster] < min_word_support;
             });
}

// Sums the scores of the forms of each name under its best form, and sorts the result, best first.
std::vector<NameCandidate> merge_name_forms(std::vector<NameCandidate> forms) {
  std::ranges::stable_sort(forms, std::greater(), &NameCandidate::score);
  std::vector<NameCandidate> candidates;
  for (NameCandidate& form : forms) {
    const auto match = std::ranges::find_if(
        candidates, std::bind_front(have_same_words, form.words), &NameCandidate::words);
    if (match == candidates.end()) {
      candidates.push_back(std::move(form));
    } else {
      match->score += form.score;
    }
  }
  std::ranges::stable_sort(candidates, std::greater(), &NameCandidate::score);
  return candidates;
}

// Each cluster's candidates, best first. A probability is scaled by its fraction of the total over
// all clusters, because a small model gives generic answers such as "bad service" for any text.
std::vector<std::vector<NameCandidate>> rank_candidates(std::span<const NameEvidence> clusters) {
  constexpr double phrase_bonus = 2;  // Offsets the lower probability of a longer answer.
  constexpr double unsupported_penalty = 0.02;
  std::vector result(std::from_range, std::views::transform(clusters, collect_candidates));
  std::map<std::string, double> totals;
  for (const NameCandidate& candidate : std::views::join(result)) {
    totals[candidate.name] += candidate.score;
  }
  const SupportTable table(clusters);
  for (auto [cluster, candidates] : std::views::enumerate(result)) {
    for (auto& [name, words, score] : candidates) {
      score *= score / totals[name] * compute_lift(words, cluster, table) *
               (words.size() > 1 ? phrase_bonus : 1);
      if (is_unsupported(words, clusters[cluster], cluster, table)) score *= unsupported_penalty;
    }
    candidates = merge_name_forms(std::move(candidates));
  }
  return result;
}

// The first `max_count` of `names` that have a content word, and none in common with each other or
// with `used_words`.
Words select_disjoint_names(const Words& names, std::size_t max_count, Words used_words = {}) {
  Words selected;
  for (const std::string& name : names) {
    const Words words = get_content_words(name);
    if (selected.size() < max_count && !words.empty() &&
        std::ranges::none_of(words, std::bind_front(contains_word, used_words))) {
      selected.push_back(name);
      used_words.append_range(words);
    }
  }
  return selected;
}

// A cluster's possible names, best first. The later ones resolve collisions with other clusters.
Words list_names(const std::vector<NameCandidate>& candidates, Words keywords, bool is_mixed) {
  Words names(std::from_range, std::views::transform(candidates, &NameCandidate::name));
  if (is_mixed || names.empty()) {
    const Words contents =
        names.empty() ? select_disjoint_names(keywords, 3) : select_disjoint_names(names, 2);
    if (contents.empty()) return {is_mixed ? "mixed" : "group"};
    return {fmt::format("{}{}", is_mixed ? "mixed: " : "", fmt::join(contents, ", "))};
  }
  keywords.append_range(names);
  names.resize(std::ranges::count_if(candidates, [&](const NameCandidate& candidate) {
    return candidate.score >= candidates[0].score / 4;
  }));
  for (const std::string& qualifier : select_disjoint_names(keywords, 5, candidates[0].words)) {
    names.push_back(fmt::format("{} ({})", names[0], qualifier));
  }
  return names;
}

}  // namespace

std::vector<ClusterName> choose_names(std::span<const NameEvidence> clusters,
                                      const std::vector<std::string>& reserved_names) {
  std::vector<std::vector<NameCandidate>> rankings = rank_candidates(clusters);
  std::vector<ClusterName> names;
  std::multimap<double, std::pair<std::size_t, Words>, std::greater<>> choices_by_score;
  for (auto [evidence, candidates] : std::views::zip(clusters, rankings)) {
    const double score = candidates.empty() ? 0 : candidates[0].score;
    // Without candidates, as from an encoder, only the lack of a distinctive word shows a mixture.
    const bool is_mixed = score < min_name_score && evidence.cohesion < min_unmixed_cohesion &&
                          (!candidates.empty() || evidence.distinctive_words.empty());
    choices_by_score.emplace(
        score,
        std::pair(names.size(), list_names(candidates, evidence.distinctive_words, is_mixed)));
    if (is_mixed) candidates.clear();
    names.push_back({.is_mixed = is_mixed, .candidates = std::move(candidates)});
  }

  std::vector<Words> used(std::from_range, std::views::transform(reserved_names, get_unique_words));
  const auto is_unused = [&](const std::string& name) {
    return std::ranges::none_of(used, std::bind_front(have_same_words, get_unique_words(name)));
  };
  for (const auto& [index, choices] : std::views::values(choices_by_score)) {
    const auto choice = std::ranges::find_if(choices, is_unused);
    std::string name = choice == choices.end() ? choices[0] : *choice;
    for (int number = 2; !is_unused(name); ++number)
      name = fmt::format("{} #{}", choices[0], number);
    used.push_back(get_unique_words(name));
    names[index].name = std::move(name);
  }
  return names;
}

double compute_name_overlap(const ClusterName& first, const ClusterName& second) {
  const auto sum_scores = [](const ClusterName& name) {
    return std::ranges::fold_left(std::views::transform(name.candidates, &NameCandidate::score),
                                  0.0, std::plus());
  };
  double overlap = 0;
  for (const auto& [left, right] :
       std::views::cartesian_product(first.candidates, second.candidates)) {
    if (have_same_words(left.words, right.words)) overlap += std::sqrt(left.score * right.score);
  }
  return overlap > 0 ? overlap / std::sqrt(sum_scores(first) * sum_scores(second)) : 0;
}

}  // namespace forevec
