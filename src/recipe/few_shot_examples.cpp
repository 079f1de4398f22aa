#include "recipe/few_shot_examples.h"

#include <fmt/format.h>

#include <array>
#include <string_view>
#include <utility>

namespace forevec {
namespace {

// Two instructions about one text show a small model that the answer depends on the instruction.
// The examples share no text, question or domain with the evaluation sets of docs/quality.md.
// Changing them changes the default's vectors and fingerprint.
constexpr auto paragraphs = std::to_array<std::string_view>({
    "Answer each question about the text with one word.",
    R"(Text: "The orchestra played beautifully, but the seats were cramped."
Q: How were the seats?
A: "bad"
Q: Represent the text by the quality of its music
A: "good")",
    R"(Text: "We finally got the keys to our first house, thank you all!"
Q: Represent the message by its mood
A: "happy"
Q: Is it an offer, a warning or an announcement?
A: "announcement")",
    R"(Text: "Die Aktie fiel nach dem Quartalsbericht."
Q: Classify the sentence by field
A: "finance"
Q: Which tongue is it in?
A: "German")",
    R"(Text: "The plumber came on time, and then charged me twice!"
Q: What is the problem?
A: "billing"
Q: What is the author's mood?
A: "angry")",
    R"(Text: "A new bridge would bring jobs to the valley."
Q: Does the author support or oppose it?
A: "support"
Q: ¿De qué se habla?
A: "bridge")",
    R"(Text: "The match was dull and it rained, but the referee was excellent."
Q: How was the referee?
A: "good"
Q: How was the match?
A: "bad")",
    R"(Text: "Selling the farm would leave us with nothing."
Q: Represent the opinion by its position
A: "oppose")",
    R"(Text: "Could somebody lend me a ladder? Frost has cracked our gutter."
Q: What caused the damage?
A: "frost"
Q: Represent the post by its purpose
A: "request")",
});

}  // namespace

// Bytes are an upper bound on tokens, so the result does not depend on the tokenizer.
std::string make_answer_template(int context_length) {
  std::string prefix;
  for (const std::string_view paragraph : paragraphs) {
    if (std::cmp_greater(prefix.size() + paragraph.size(), context_length / 2)) break;
    prefix += fmt::format("{}\n\n", paragraph);
  }
  return prefix.append(zero_shot_answer_template);
}

}  // namespace forevec
