#include "cluster/beam_search.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <functional>
#include <ranges>

#include "embed/beam.h"
#include "ffi/words.h"

namespace forevec {
namespace {

constexpr int max_decode_steps = 6;
constexpr std::size_t max_text_tokens = 64;
constexpr std::size_t beam_width = 4;
constexpr int next_token_count = 200;

// Few-shot prompt that makes a small model answer with a short label. Without the keywords, the
// label is often generic, such as "new card" for every problem with a card.
constexpr std::string_view prompt_template =
    R"(Answer each question about the text with a short, specific label. The keywords are those of similar texts.

Text: "@builder third call this week!! water all over the attic whenever it rains"
Keywords: roof, again, leaking, rain
Q: What is the problem?
A: "leaking roof"
Q: What is the author's mood?
A: "angry"

Text: "Could my son switch from the Monday swimming class to the Tuesday one?"
Keywords: could, class, switch, different
Q: What does the writer ask for?
A: "switch class"

Text: "Die Strände von Kapstadt waren herrlich, das Essen leider nicht."
Keywords: nicht, waren, kapstadt
Q: Which city is it about?
A: "Cape Town"
Q: Which tongue is it in?
A: "German"
Q: How was the food?
A: "bad"

Text: "The waiter rolled his eyes when we asked for water. Never again."
Q: What was wrong?
A: "rude staff"

Text: "A new bridge would bring jobs to the valley."
Keywords: would, benefits, jobs
Q: Does the author support or oppose it?
A: "support"

Text: "Why won't the library let me borrow a sixth book?"
Keywords: limit, many, borrowing
Q: What does the reader need?
A: "higher borrowing limit"

Text: "Got my suit back from the cleaner, thanks, but one sleeve is torn."
Q: What happened?
A: "damaged item"

Text: "{text}"
{instruction}
A: ")";

// An answer's tokens, and its probability for each text of a cluster.
struct JointHypothesis {
  std::vector<Token> tokens;
  std::vector<double> probabilities;

  // A power mean. The arithmetic mean would favor an answer that fits one text, and the geometric
  // mean would let one outlier exclude every answer.
  [[nodiscard]] double compute_consensus() const {
    constexpr double exponent = 0.25;
    double sum = 0;
    for (const double probability : probabilities) sum += std::pow(probability, exponent);
    return std::pow(sum / probabilities.size(), 1 / exponent);
  }
};

// A beam search in which all texts of a cluster, each in a separate prompt, share the hypotheses.
struct JointBeam {
  std::vector<std::vector<Token>> prompts;
  std::vector<JointHypothesis> hypotheses;
  Answers answers;
};

std::string format_question(const Words& keywords, std::string_view instruction) {
  constexpr int max_keyword_count = 4;
  if (keywords.empty()) return fmt::format("Q: {}", instruction);
  return fmt::format("Keywords: {}\nQ: {}",
                     fmt::join(std::views::take(keywords, max_keyword_count), ", "), instruction);
}

std::vector<JointBeam> initialize_beams(const Pipeline& pipeline, std::string_view instruction,
                                        std::span<const ClusterSample> samples) try {
  if (pipeline.config().is_bidirectional || !pipeline.has_lm_head()) return {};
  const Tokenizer& tokenizer = pipeline.tokenizer();
  const auto make_prompt = [&](const Words& keywords) {
    return Prompt(tokenizer, prompt_template, format_question(keywords, instruction),
                  pipeline.config().max_position_embeddings - max_decode_steps);
  };
  const Prompt plain_prompt = make_prompt({});
  std::vector<JointBeam> beams;
  for (const auto& [texts, keywords] : samples) {
    const Prompt keyword_prompt = make_prompt(keywords);
    JointBeam& beam = beams.emplace_back();
    for (const auto& [index, text] : std::views::enumerate(texts)) {
      std::vector<Token> tokens = tokenizer.encode(text);
      tokens.resize(std::min(tokens.size(), max_text_tokens));
      // Only every second text gets the keywords, so a label cannot depend on them alone.
      const Prompt& prompt = index % 2 == 0 ? keyword_prompt : plain_prompt;
      tokens = prompt.make_windows(tokenizer.decode(tokens), Overflow::truncate)[0].tokens;
      // The answer must follow the quote, not an end-of-sequence token that the tokenizer adds.
      tokens.resize(tokens.size() - tokenizer.get_suffix_special_tokens().size());
      beam.prompts.push_back(std::move(tokens));
    }
    beam.hypotheses = {{.probabilities = std::vector(texts.size(), 1.0)}};
  }
  return beams;
} catch (const InputError&) {
  return {};  // The model's context is too short.
}

// Strips surrounding punctuation. Returns "" if `answer` is malformed or has no word.
std::string normalize_answer(std::string_view answer) {
  constexpr std::string_view punctuation = " .,!?:;@";
  answer.remove_prefix(std::min(answer.find_first_not_of(punctuation), answer.size()));
  answer = answer.substr(0, answer.find_last_not_of(punctuation) + 1);
  const bool is_malformed =
      answer.contains("\uFFFD") ||
      std::ranges::any_of(answer, [](unsigned char byte) { return byte < ' '; });
  return is_malformed || split_lowercase_words(answer).empty() ? "" : std::string(answer);
}

// Extends each hypothesis by each token in `predictions`, which has one element for each hypothesis
// of each prompt. A token that a prompt does not predict has a probability of 0 for it.
std::vector<JointHypothesis> extend_hypotheses(
    const JointBeam& beam, std::span<const std::vector<TokenProbability>> predictions) {
  std::vector<JointHypothesis> extensions;
  for (const auto& [index, hypothesis] : std::views::enumerate(beam.hypotheses)) {
    std::map<Token, std::vector<double>> probabilities_by_token;
    for (std::size_t prompt = 0; prompt < beam.prompts.size(); ++prompt) {
      for (const auto& [token, probability] :
           predictions[(prompt * beam.hypotheses.size()) + index]) {
        if (!std::isfinite(probability)) continue;
        probabilities_by_token[token].resize(beam.prompts.size());
        probabilities_by_token[token][prompt] = hypothesis.probabilities[prompt] * probability;
      }
    }
    for (auto& [token, probabilities] : probabilities_by_token) {
      extensions.push_back({hypothesis.tokens, std::move(probabilities)});
      extensions.back().tokens.push_back(token);
    }
  }
  return extensions;
}

// Keeps the best of `extensions` as hypotheses, or as answers if they end at a quote, line break or
// special token.
void advance_beam(JointBeam& beam, std::vector<JointHypothesis> extensions,
                  const Tokenizer& tokenizer) {
  constexpr double min_probability_ratio = 0.05;  // To the best answer.
  std::ranges::stable_sort(extensions, std::greater(), &JointHypothesis::compute_consensus);
  beam.hypotheses.clear();
  double max_probability =
      std::ranges::fold_left(std::views::values(beam.answers), 0.0, std::ranges::max);
  for (JointHypothesis& hypothesis : extensions) {
    const double probability = hypothesis.compute_consensus();
    if (probability <= min_probability_ratio * max_probability) break;
    const bool is_special = tokenizer.is_special(hypothesis.tokens.back());
    if (is_special) hypothesis.tokens.pop_back();
    const std::string text = tokenizer.decode(hypothesis.tokens);
    const std::size_t end = text.find_first_of("\"\n");
    if (!is_special && end == std::string::npos) {
      if (beam.hypotheses.size() < beam_width) beam.hypotheses.push_back(std::move(hypothesis));
    } else if (const std::string answer = normalize_answer(text.substr(0, end)); !answer.empty()) {
      max_probability = std::max(max_probability, beam.answers[answer] += probability);
    }
  }
}

// Advances all of `beams` in one forward pass a step.
void run_beam_search(std::span<JointBeam> beams, const Pipeline& pipeline,
                     const CancellationCheck& check_cancelled) {
  for (int step = 0; step < max_decode_steps; ++step) {
    std::vector<Beam> prompt_beams;
    for (const JointBeam& beam : beams) {
      std::vector<Hypothesis> hypotheses;
      for (const JointHypothesis& hypothesis : beam.hypotheses) {
        hypotheses.push_back({hypothesis.tokens});
      }
      for (const auto& prompt : beam.prompts) prompt_beams.push_back({prompt, hypotheses});
    }
    const auto predictions =
        predict_next_tokens(pipeline, prompt_beams, next_token_count, check_cancelled);
    for (std::size_t offset = 0; JointBeam& beam : beams) {
      const std::size_t count = beam.prompts.size() * beam.hypotheses.size();
      advance_beam(beam, extend_hypotheses(beam, std::span(predictions).subspan(offset, count)),
                   pipeline.tokenizer());
      offset += count;
    }
  }
}

}  // namespace

std::vector<Answers> decode_answers(const Pipeline& pipeline, std::string_view instruction,
                                    std::span<const ClusterSample> samples,
                                    const CancellationCheck& check_cancelled) {
  // The prompts of one search must fit in the prefix cache.
  constexpr std::size_t max_prompt_count = 36;
  std::vector<JointBeam> beams = initialize_beams(pipeline, instruction, samples);
  const std::size_t text_count =
      std::ranges::max(samples | std::views::transform(&ClusterSample::texts) |
                       std::views::transform(std::ranges::size));
  for (const auto chunk : std::views::chunk(beams, std::max(max_prompt_count / text_count, 1UZ))) {
    run_beam_search(chunk, pipeline, check_cancelled);
  }
  std::vector<Answers> answers(samples.size());
  std::ranges::transform(beams, answers.begin(), &JointBeam::answers);
  return answers;
}

}  // namespace forevec
