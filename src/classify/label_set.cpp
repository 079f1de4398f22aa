#include "classify/label_set.h"

#include <cmath>
#include <map>
#include <set>
#include <string_view>
#include <utility>

#include "base/fail.h"
#include "ffi/unicode.h"
#include "ffi/utf8.h"

namespace forevec {
namespace {

constexpr std::size_t max_label_count = 1000;

std::string trim_spaces(std::string_view text) {
  constexpr std::string_view spaces = " \t\r\n";
  text = text.substr(0, text.find_last_not_of(spaces) + 1);
  return std::string(text.substr(text.empty() ? 0 : text.find_first_not_of(spaces)));
}

std::string make_key(std::string_view text, std::string_view subject) {
  require_utf8(text, subject);
  std::string key = normalize_label(text);
  if (key.ends_with(" .")) key.resize(key.size() - 2);
  return key;
}

}  // namespace

LabelSet make_label_set(const ClassifierOptions& options) {
  if (const double value = options.min_confidence; std::isnan(value) || value < 0 || value > 1) {
    fail("the minimum confidence is {}, but must be from 0 to 1", value);
  }
  require_utf8(options.instruction, "the instruction");

  LabelSet set;
  std::map<std::string, int> indices;
  for (const auto& [name, description] : options.labels) {
    const std::string key = make_key(name, "a label's name");
    if (key.empty()) fail("label {} has an empty name", set.labels.size() + 1);
    if (!indices.try_emplace(key, set.labels.size()).second) {
      fail("the label \"{}\" is given more than once", name);
    }
    const bool has_description = !make_key(description, "a label's description").empty();
    set.labels.push_back({trim_spaces(name), has_description ? trim_spaces(description) : ""});
  }

  std::map<std::string, int> spelling_counts;
  // A repeated example would predict itself in cross-validation.
  std::set<std::pair<std::string, int>> seen_examples;
  for (const auto& [text, label] : options.examples) {
    const std::string key = make_key(label, "an example's label");
    if (key.empty()) continue;
    const auto [entry, is_new] = indices.try_emplace(key, set.labels.size());
    const std::string spelling = trim_spaces(label);
    if (is_new) set.labels.push_back({.name = spelling});
    std::string& name = set.labels[entry->second].name;
    const int spelling_count = ++spelling_counts[spelling];
    if (entry->second >= std::ssize(options.labels) && spelling_count > spelling_counts[name]) {
      name = spelling;
    }
    const std::string text_key = make_key(text, "an example's text");
    if (text_key.empty() || !seen_examples.emplace(text_key, entry->second).second) continue;
    set.example_texts.push_back(text);
    set.example_labels.push_back(entry->second);
  }

  if (!spelling_counts.empty() && set.example_texts.empty()) {
    fail("every labelled example has a blank text: check the examples' text column");
  }
  if (set.labels.size() < 2 || set.labels.size() > max_label_count) {
    fail("the number of distinct labels is {}, but must be from 2 to {}", set.labels.size(),
         max_label_count);
  }
  return set;
}

}  // namespace forevec
