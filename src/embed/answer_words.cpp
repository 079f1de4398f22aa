#include "embed/answer_words.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <ranges>
#include <string_view>
#include <utility>

#include "base/fail.h"
#include "embed/beam.h"
#include "embed/run.h"
#include "ffi/words.h"

namespace forevec {
namespace {

constexpr int max_answer_count = 50;
constexpr int max_pass_count = 12;
constexpr int next_token_count = 100;
constexpr std::size_t max_beam_count = 64;  // Bounds the memory of the logits.

// Hyphens and apostrophes are not delimiters.
constexpr std::string_view ascii_delimiters = " \t\r\n\"`.,;:!?()[]{}<>*/\\|@#=_";
constexpr std::array<std::string_view, 7> wide_delimiters{"“", "”", "。", "，", "、", "！", "？"};

struct FirstWord {
  std::string_view text;
  bool is_complete;  // A delimiter follows it.
};

FirstWord find_first_word(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(ascii_delimiters), text.size()));
  std::size_t end = text.find_first_of(ascii_delimiters);
  for (const std::string_view delimiter : wide_delimiters)
    end = std::min(end, text.find(delimiter));
  return {text.substr(0, end), end != std::string_view::npos};
}

// Returns the `max_word_count` most probable words. Words that differ only in case are merged under
// their most probable form.
std::vector<AnswerWord> rank_words(const std::map<std::string, double>& probabilities,
                                   int max_word_count) {
  std::vector<AnswerWord> case_variants;
  for (const auto& [word, probability] : probabilities) {
    case_variants.push_back({word, static_cast<float>(probability)});
  }
  std::ranges::stable_sort(case_variants, std::greater(), &AnswerWord::probability);
  std::map<std::vector<std::string>, AnswerWord> merged_words;
  for (const auto& [word, probability] : case_variants) {
    const auto entry =
        merged_words.try_emplace(split_lowercase_words(word), AnswerWord{word}).first;
    entry->second.probability += probability;
  }
  merged_words.erase(std::vector<std::string>());  // Drop answers that consist only of symbols.
  std::vector words(std::from_range, std::views::values(merged_words));
  std::ranges::stable_sort(words, std::greater(), &AnswerWord::probability);
  words.resize(std::min<std::size_t>(words.size(), max_word_count));
  return words;
}

// Moves each hypothesis, extended by each of its next tokens, to `beam.answers` or to `frontier`.
void extend_hypotheses(Beam& beam, std::span<const std::vector<TokenProbability>> next_tokens,
                       const Pipeline& pipeline, std::vector<Hypothesis>& frontier) {
  const Tokenizer& tokenizer = pipeline.tokenizer();
  for (const auto& [hypothesis, candidates] : std::views::zip(beam.hypotheses, next_tokens)) {
    for (const auto& [token, probability] : candidates) {
      if (!std::isfinite(probability)) continue;
      Hypothesis extended_hypothesis{hypothesis.tokens, hypothesis.probability * probability};
      const bool is_special = tokenizer.is_special(token);
      if (!is_special) extended_hypothesis.tokens.push_back(token);
      const std::string text = tokenizer.decode(extended_hypothesis.tokens);
      const auto [word, is_complete] = find_first_word(text);
      if (is_special || is_complete || text.contains('\n')) {
        if (!word.contains("\uFFFD"))
          beam.answers[std::string(word)] += extended_hypothesis.probability;
      } else if (std::cmp_less_equal(beam.prompt.size() + extended_hypothesis.tokens.size(),
                                     pipeline.config().max_position_embeddings)) {
        frontier.push_back(std::move(extended_hypothesis));
      }
    }
  }
}

// Best-first search: selects for the next pass the most probable hypotheses that could still reach
// the top `answer_count` words, or add to one of them in another letter case.
void select_hypotheses(Beam& beam, std::vector<Hypothesis>& frontier, const Tokenizer& tokenizer,
                       int answer_count) {
  const std::vector<AnswerWord> words = rank_words(beam.answers, answer_count);
  // The lower bound ends the search early in a flat distribution, whose order is not informative.
  const double min_probability =
      std::ssize(words) == answer_count
          ? std::max<double>(words.back().probability, 0.015 / answer_count)
          : 0;
  std::erase_if(frontier, [&](const Hypothesis& hypothesis) {
    if (hypothesis.probability >= min_probability) return false;
    if (hypothesis.probability < min_probability / 20) return true;
    return !std::ranges::contains(
        words, split_lowercase_words(tokenizer.decode(hypothesis.tokens)),
        [](const AnswerWord& answer) { return split_lowercase_words(answer.word); });
  });
  std::ranges::stable_sort(frontier, std::greater(), &Hypothesis::probability);
  const auto end =
      frontier.begin() + std::min<std::ptrdiff_t>(std::ssize(frontier), answer_count + 1);
  beam.hypotheses.assign(frontier.begin(), end);
  frontier.erase(frontier.begin(), end);
}

// Runs `inputs`, and returns one finished beam per sequence.
std::vector<Beam> search_answer_words(const Pipeline& pipeline, std::span<TokenizedInput> inputs,
                                      int answer_count,
                                      const std::function<void()>& check_cancellation) {
  const auto is_in_vocabulary = [&](Token token) { return token < pipeline.config().vocab_size; };
  std::vector<Beam> beams;
  for (const TokenizedInput& input : inputs) {
    for (const Sequence& sequence : input.sequences) {
      // The prompt excludes look-ahead tokens.
      beams.push_back(
          {{std::from_range, std::views::take_while(sequence.tokens, is_in_vocabulary)}});
    }
  }
  std::vector<std::vector<Hypothesis>> frontiers(beams.size());
  for (int pass_index = 0; pass_index < max_pass_count; ++pass_index) {
    const auto next_tokens = predict_next_tokens(pipeline, beams, next_token_count,
                                                 check_cancellation, std::exchange(inputs, {}));
    if (next_tokens.empty()) break;
    for (std::span remaining_tokens(next_tokens);
         auto [beam, frontier] : std::views::zip(beams, frontiers)) {
      extend_hypotheses(beam, remaining_tokens, pipeline, frontier);
      remaining_tokens = remaining_tokens.subspan(beam.hypotheses.size());
      select_hypotheses(beam, frontier, pipeline.tokenizer(), answer_count);
    }
  }
  return beams;
}

// Returns the weighted mixture over the input's windows and templates, and removes their beams from
// the front of `beams`.
std::vector<AnswerWord> merge_answer_words(const TokenizedInput& input,
                                           std::span<const Beam>& beams, int answer_count) {
  std::map<std::string, double> probabilities;
  for (const auto& [sequence, beam] : std::views::zip(input.sequences, beams)) {
    for (const auto& [word, probability] : beam.answers) {
      probabilities[word] += sequence.weight * probability;
    }
  }
  beams = beams.subspan(input.sequences.size());
  return rank_words(probabilities, answer_count);
}

}  // namespace

void check_answer_count(const Pipeline& pipeline, const Request& request) {
  if (request.answer_count == 0) return;
  if (request.answer_count < 0 || request.answer_count > max_answer_count) {
    fail("the number of answers is {}, but must be from 1 to {}", request.answer_count,
         max_answer_count);
  }
  static_cast<void>(pipeline.weights().read_output_embedding(0, 1));  // Throws without an LM head.
  for (const std::string& instruction : pipeline.validate_instructions(request)) {
    const Recipe& recipe = *pipeline.get_recipe(instruction);
    const bool reads_prompt_end = std::ranges::any_of(recipe.readouts, [](const Readout& readout) {
      return readout.positions == Positions::last || readout.positions >= Positions::anchor;
    });
    if (!reads_prompt_end || recipe.appends_eos || pipeline.config().is_bidirectional) {
      fail(
          "the method {} does not read a causal model at the start of an answer, so it has no "
          "answers: use --method answer-distribution",
          recipe.method);
    }
  }
}

void run_texts_with_answers(const Pipeline& pipeline, std::span<const std::string> texts,
                            const Request& request, const AnswerCallback& callback) {
  check_answer_count(pipeline, request);
  const std::vector<std::string> instructions = pipeline.validate_instructions(request);
  const auto report_progress = [&](std::size_t done_count) {
    if (request.progress) request.progress("Embedding", done_count, texts.size());
  };
  const auto tokenize = [&](std::size_t text_index, std::size_t instruction_index) {
    return pipeline.tokenize_input(texts[text_index], instructions[instruction_index],
                                   request.role);
  };

  // The prompts of one chunk stay in the prefix cache between passes.
  const std::size_t max_token_count = std::max(pipeline.engine().get_max_cached_tokens() / 2,
                                               pipeline.engine().get_token_budget() / 4);
  const auto estimate_size = [&](const TokenizedInput& input) {
    return std::max<std::size_t>(input.count_tokens(), (max_token_count / max_beam_count) + 1);
  };
  std::vector<Beam> beams;
  std::span<const Beam> remaining_beams;
  const auto run_chunk = [&](std::size_t first_index, std::vector<TokenizedInput>& inputs) {
    report_progress(first_index);
    beams = search_answer_words(pipeline, inputs, request.answer_count,
                                [&] { report_progress(first_index); });
    remaining_beams = beams;
  };
  run_stream(ChunkPolicy{max_token_count, estimate_size, run_chunk},
             {texts.size(), instructions.size(), tokenize, report_progress},
             [&](std::size_t text_index, std::size_t, const TokenizedInput& input) {
               callback(text_index, input,
                        merge_answer_words(input, remaining_beams, request.answer_count));
             });
  report_progress(texts.size());
}

}  // namespace forevec
