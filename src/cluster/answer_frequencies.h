#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "cluster/corpus.h"

namespace forevec {

// Whether two lower-case words look like forms of one word, as "delays" and "delayed" do.
bool is_same_word(std::string_view first, std::string_view second);

// A word with which the members of a cluster answer, in all its forms.
struct AnswerFrequency {
  std::string word;      // The most probable form.
  std::string key;       // The same in lower case.
  double frequency = 0;  // The mean over the members of its fraction of their answers' probability.
};

// The members' most common answers, the most common first.
std::vector<AnswerFrequency> rank_answers(const Corpus& corpus, const ClusterMembers& members);

// The frequency of the word `key` in any form, or 0.
double find_frequency(const std::vector<AnswerFrequency>& answers, std::string_view key);

}  // namespace forevec
