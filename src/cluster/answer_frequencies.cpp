#include "cluster/answer_frequencies.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <functional>
#include <map>

#include "ffi/words.h"

namespace forevec {

bool is_same_word(std::string_view first, std::string_view second) {
  if (first.size() > second.size()) std::swap(first, second);
  const std::size_t prefix_length = std::ranges::mismatch(first, second).in1 - first.begin();
  const std::string_view suffix = second.substr(prefix_length);
  if (first.size() == prefix_length && (suffix.empty() || (suffix == "s" && first.size() > 2))) {
    return true;
  }
  // Other endings are compared only in ASCII, where a byte is a letter and a digit is no ending.
  const bool is_ending = suffix.size() <= 6 && std::ranges::all_of(suffix, [](char letter) {
                           return letter >= 'a' && letter <= 'z';
                         });
  return is_ending && prefix_length >= std::clamp<std::size_t>(first.size() - 1, 5, 7);
}

std::vector<AnswerFrequency> rank_answers(const Corpus& corpus, const ClusterMembers& members) {
  constexpr std::size_t max_form_count = 40;
  std::map<std::string, double> frequencies_by_form;
  for (const int member : members) {
    double total = 0;
    for (const AnswerWord& answer : corpus.answers[member]) total += answer.probability;
    total = std::max(total, 0.5);  // A member whose answers are all improbable counts less.
    for (const auto& [word, probability] : corpus.answers[member]) {
      frequencies_by_form[word] += probability / total / members.size();
    }
  }
  std::vector<AnswerFrequency> forms;
  for (const auto& [word, frequency] : frequencies_by_form)
    forms.push_back({.word = word, .frequency = frequency});
  std::ranges::stable_sort(forms, std::greater(), &AnswerFrequency::frequency);
  forms.resize(std::min(forms.size(), max_form_count));

  std::vector<AnswerFrequency> answers;
  for (AnswerFrequency& form : forms) {
    form.key = fmt::to_string(fmt::join(split_lowercase_words(form.word), ""));
    const auto same = std::ranges::find_if(
        answers, [&](const AnswerFrequency& answer) { return is_same_word(answer.key, form.key); });
    if (same == answers.end()) {
      answers.push_back(std::move(form));
    } else {
      same->frequency += form.frequency;
    }
  }
  std::ranges::stable_sort(answers, std::greater(), &AnswerFrequency::frequency);
  return answers;
}

double find_frequency(const std::vector<AnswerFrequency>& answers, std::string_view key) {
  const auto found = std::ranges::find_if(
      answers, [&](const AnswerFrequency& answer) { return is_same_word(answer.key, key); });
  return found == answers.end() ? 0 : found->frequency;
}

}  // namespace forevec
