#include "train/examples.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <functional>
#include <string_view>
#include <utility>

#include "base/fail.h"
#include "io/sources.h"
#include "prompt/spans.h"
#include "train/recipes.h"
#include "train/shuffle.h"

namespace forevec::training {
namespace {

std::uint64_t hash_text(std::string_view text) { return std::hash<std::string_view>()(text); }

// Truncates each text to one window. The trainer appends InstEmb's look-ahead tokens.
Pipeline make_training_pipeline(const Pipeline& pipeline, const Settings& settings) {
  Recipe recipe = pipeline.recipe();
  if (settings.objective == Objective::instemb) {
    recipe.readouts.front().positions = Positions::anchor;
  }
  recipe.max_tokens =
      std::min(recipe.max_tokens - settings.look_ahead_count, settings.max_sequence_length);
  if (settings.objective == Objective::answer) {  // The output shares the context window.
    recipe.max_tokens = std::min(recipe.max_tokens, pipeline.config().max_position_embeddings / 2);
  }
  if (recipe.overflow == Overflow::split || recipe.overflow == Overflow::error) {
    recipe.overflow = Overflow::truncate;
  }
  return pipeline.with_recipe(recipe);
}

libtorch::Text make_trainer_text(TokenizedInput input, std::uint64_t key) {
  if (input.sequences.empty()) fail("a text has no tokens; remove the row");
  libtorch::Text text{.key = key};
  for (Sequence& sequence : input.sequences) {
    text.sequences.push_back(
        {std::move(sequence.tokens), std::move(sequence.pooling_requests[0].positions)});
  }
  return text;
}

// Returns the closing quote if the template ends with an opening quote, else "".
std::string_view get_closing_quote(const Recipe& recipe) {
  const Templates& templates = recipe.queries;
  const Template& prompt_template =
      templates.instructed.empty() ? templates.plain.front() : templates.instructed.front();
  if (prompt_template.is_chat) return "";
  if (prompt_template.pattern.ends_with("“")) return "”";
  return prompt_template.pattern.ends_with('"') &&
                 std::ranges::count(prompt_template.pattern, '"') % 2 == 1
             ? "\""
             : "";
}

auto run_with_row_context(const TrainingPair& pair, const auto& function) try {
  return function();
} catch (const InputError& error) {
  fail("{}: {}", pair.source_location, error.what());
}

}  // namespace

ExampleBuilder::ExampleBuilder(const Pipeline& pipeline, const Dataset& dataset,
                               const Settings& settings)
    : dataset_(dataset),
      settings_(settings),
      input_pipeline_(make_training_pipeline(pipeline, settings)) {
  if (settings.objective == Objective::answer && !pipeline.tokenizer().eos()) {
    fail("`train answer` needs an end-of-sequence token, and tokenizer_config.json names none");
  }
  if (settings.objective == Objective::contrastive)
    input_pipeline_.check_instruction("", Role::document);
  if (settings.objective == Objective::instemb) {
    Recipe recipe =
        input_pipeline_.with_overrides({.prompt_template = settings.output_template}).recipe();
    if (recipe.documents.plain.size() != 1) {
      fail("--output-template must be one template, with {} and without {}", text_placeholder,
           instruction_placeholder);
    }
    recipe.instruction.clear();
    output_pipeline_ = input_pipeline_.with_recipe(recipe);
  }
  check_instructions();
}

// Each token spans at least one byte, so an instruction of at most `byte_limit` bytes need not be
// tokenized.
void ExampleBuilder::check_instructions() const {
  constexpr int margin = 16;  // Tokens for one text character and for boundary merges.
  std::array<std::optional<int>, 2> byte_limits;  // [0]: with an instruction; [1]: without.
  for (const TrainingPair& pair : dataset_.pairs) {
    std::optional<int>& byte_limit = byte_limits[pair.instruction.empty() ? 1 : 0];
    if (byte_limit && std::ssize(pair.instruction) <= *byte_limit) continue;
    const TokenizedInput input = run_with_row_context(pair, [&] {
      return input_pipeline_.tokenize_input(pair.input, pair.instruction, Role::query);
    });
    if (byte_limit) continue;
    const int template_token_count =
        input_pipeline_.tokenize_input(".", pair.instruction, Role::query).count_tokens();
    byte_limit = std::max(0, input_pipeline_.recipe().max_tokens - template_token_count - margin);
  }
}

std::vector<Token> ExampleBuilder::tokenize_output(const TrainingPair& pair) const {
  const Tokenizer& tokenizer = input_pipeline_.tokenizer();
  const bool is_answer_objective = settings_.objective == Objective::answer;
  const std::size_t max_tokens =
      is_answer_objective ? input_pipeline_.recipe().max_tokens : settings_.look_ahead_count;
  const std::string_view quote =
      settings_.close_output ? get_closing_quote(input_pipeline_.recipe()) : "";

  // Takes 8 extra tokens, so that a quote appended to a truncated output is removed below.
  std::vector<Token> tokens = tokenizer.encode(
      std::string(get_token_prefix(tokenizer, pair.output, max_tokens + 8)).append(quote), false);
  const auto eos = tokenizer.eos();
  if (eos && (is_answer_objective || (settings_.close_output && quote.empty())))
    tokens.push_back(*eos);
  if (tokens.empty()) fail("the output has no tokens; remove the row");
  tokens.resize(std::min(tokens.size(), max_tokens));
  return tokens;
}

libtorch::Example ExampleBuilder::make_example(const TrainingPair& pair, std::size_t id,
                                               std::int64_t step) const {
  libtorch::Example example{.id = id};
  example.input =
      make_trainer_text(input_pipeline_.tokenize_input(pair.input, pair.instruction, Role::query),
                        hash_text(pair.instruction + '\0' + pair.input));
  if (settings_.objective != Objective::contrastive) {
    example.output = tokenize_output(pair);
    if (!output_pipeline_) return example;
    example.documents.push_back(
        make_trainer_text(output_pipeline_->tokenize_input(pair.output, "", Role::document),
                          hash_text(to_lower_case(pair.output))));
    return example;
  }

  std::vector<std::string> documents = dataset_.get_negatives(pair.query_index);
  shuffle(documents, settings_.sampling.seed, (step * dataset_.pairs.size()) + id);
  documents.resize(std::min<std::size_t>(documents.size(), settings_.negative_count));
  documents.insert(documents.begin(), pair.output);
  for (const std::string& text : documents) {
    example.documents.push_back(make_trainer_text(
        input_pipeline_.tokenize_input(text, "", Role::document), hash_text(text)));
  }
  return example;
}

std::vector<libtorch::Example> ExampleBuilder::make_examples(std::span<const int> pair_indices,
                                                             std::int64_t step) const {
  std::vector<libtorch::Example> examples;
  for (const int index : pair_indices) {
    const TrainingPair& pair = dataset_.pairs[index];
    examples.push_back(run_with_row_context(pair, [&] { return make_example(pair, index, step); }));
  }
  return examples;
}

std::vector<libtorch::Example> ExampleBuilder::make_reconstruction_examples(
    std::span<const int> pair_indices) const {
  std::vector<libtorch::Example> examples;
  const std::size_t example_count =
      std::lround(settings_.reconstruction_fraction * pair_indices.size());
  for (std::size_t example_index = 0; example_index < example_count; ++example_index) {
    const int index = pair_indices[example_index * pair_indices.size() / example_count];
    const TrainingPair& original_pair = dataset_.pairs[index];
    // This row already trains the default instruction.
    if (original_pair.instruction.empty()) continue;
    const TrainingPair pair{.input = original_pair.input,
                            .instruction = general_instruction,
                            .output = original_pair.input};
    examples.push_back(run_with_row_context(
        original_pair, [&] { return make_example(pair, dataset_.pairs.size() + index, 0); }));
  }
  return examples;
}

}  // namespace forevec::training
