#include "embed/pipeline.h"

#include <algorithm>
#include <map>
#include <mutex>
#include <numeric>
#include <utility>

#include "base/fail.h"
#include "recipe/methods.h"
#include "runtime/loaded_model.h"

namespace forevec {
namespace {

// The templates and the instruction that apply to a call.
struct TemplateSelection {
  const std::vector<Template>& templates;
  std::string_view instruction;
};

TemplateSelection select_templates(const Recipe& recipe, const ModelConfig& config,
                                   std::string_view instruction, Role role) {
  const Templates& role_templates = role == Role::query ? recipe.queries : recipe.documents;
  if (instruction.empty()) instruction = recipe.instruction;
  if (instruction.empty()) {
    if (role == Role::unspecified && !recipe.default_prompt.empty()) {
      return {recipe.default_prompt, instruction};
    }
    if (role_templates.plain.empty())
      fail("the template has {}: give an instruction", instruction_placeholder);
    return {role_templates.plain, instruction};
  }

  require_instruction_support(recipe, config);
  if (role_templates.instructed.empty()) {
    fail("the template {:?} has no instruction placeholder: give a template with {}",
         role_templates.plain.front().pattern, instruction_placeholder);
  }
  const bool pools_only_text = std::ranges::all_of(
      recipe.readouts, [](const Readout& readout) { return readout.positions == Positions::text; });
  for (const auto& [pattern, is_chat] : role_templates.instructed) {
    if (pools_only_text && !config.is_bidirectional &&
        pattern.find(instruction_placeholder) > pattern.rfind(text_placeholder)) {
      fail(
          "only the text's positions are read, and they cannot see the instruction: give a "
          "template with {} before {}",
          instruction_placeholder, text_placeholder);
    }
  }
  return {role_templates.instructed, instruction};
}

// Returns 0 if no readout pools the look-ahead tokens, so that they are omitted.
int count_look_ahead_tokens(const Recipe& recipe) {
  const auto pools_look_ahead = [](const Readout& readout) {
    return readout.positions >= Positions::look_ahead;
  };
  return std::ranges::any_of(recipe.readouts, pools_look_ahead) ? recipe.look_ahead_count : 0;
}

std::vector<Token> make_suffix_tokens(const LoadedModel& loaded_model, const Recipe& recipe,
                                      const Template& prompt_template) {
  std::vector<Token> suffix_tokens;
  if (recipe.appends_eos) {
    const auto eos = loaded_model.tokenizer.eos();
    if (!eos)
      fail("the recipe needs an end-of-sequence token, and tokenizer_config.json names none");
    const auto special_suffix = loaded_model.tokenizer.get_suffix_special_tokens();
    if (prompt_template.is_chat || special_suffix.empty() || special_suffix.back() != *eos)
      suffix_tokens.push_back(*eos);
  }
  for (int look_ahead_index = 0; look_ahead_index < count_look_ahead_tokens(recipe);
       ++look_ahead_index)
    suffix_tokens.push_back(loaded_model.model.config.vocab_size + look_ahead_index);
  return suffix_tokens;
}

Prompt make_prompt(const LoadedModel& loaded_model, const Template& prompt_template,
                   std::string_view instruction, int max_tokens,
                   std::vector<Token> suffix_tokens = {}, int max_uncounted_prefix = 0) {
  return {loaded_model.tokenizer,
          prompt_template.pattern,
          instruction,
          max_tokens,
          prompt_template.is_chat ? std::optional(loaded_model.get_chat_template()) : std::nullopt,
          std::move(suffix_tokens),
          max_uncounted_prefix};
}

// Few-shot examples run once for all texts, so they count neither against `max_tokens` nor in a
// text's token count.
bool has_few_shot_examples(const Recipe& recipe, const TemplateSelection& selection) {
  return !selection.instruction.empty() && reads_distribution(recipe.readouts);
}

Prompt make_recipe_prompt(const LoadedModel& loaded_model, const Recipe& recipe,
                          const TemplateSelection& selection, const Template& prompt_template) {
  const int unused_context_length =
      loaded_model.model.config.max_position_embeddings - recipe.max_tokens;
  return make_prompt(loaded_model, prompt_template, selection.instruction, recipe.max_tokens,
                     make_suffix_tokens(loaded_model, recipe, prompt_template),
                     has_few_shot_examples(recipe, selection) ? unused_context_length : 0);
}

// The methods' templates ask a decoder for a word. An encoder keeps the prompts that it was trained
// with, so a method changes only its readout.
Recipe apply_encoder_method(const LoadedModel& loaded, Recipe recipe, const std::string& method) {
  Recipe result = apply_overrides(recipe, {.method = method}, loaded.model.config, {});
  if (method == auto_method) {
    result.method = loaded.recipe.method;
    result.readouts = loaded.recipe.readouts;
    result.dense_layers = loaded.recipe.dense_layers;
    result.fusion = loaded.recipe.fusion;
    result.mean = loaded.recipe.mean;
  }
  result.documents = std::move(recipe.documents);
  result.queries = std::move(recipe.queries);
  result.default_prompt = std::move(recipe.default_prompt);
  return result;
}

// Counts as sentence-transformers does: the prompt is tokenized alone, although its last token may
// merge with the text.
int count_prompt_tokens(const LoadedModel& loaded_model, const Template& prompt_template,
                        std::string_view instruction, int max_tokens) {
  const std::size_t text_offset = prompt_template.pattern.find(text_placeholder);
  if (text_offset == 0 && !prompt_template.is_chat) return 0;
  const Template prefix_template{
      prompt_template.pattern.substr(0, text_offset + text_placeholder.size()),
      prompt_template.is_chat};
  const Prompt prompt = make_prompt(loaded_model, prefix_template, instruction, max_tokens);
  return prompt.make_windows("", Overflow::error).front().text_spans.front().begin;
}

std::vector<int> make_range(int begin, int end) {
  std::vector<int> positions(end - begin);
  std::ranges::iota(positions, begin);
  return positions;
}

std::vector<int> get_pooled_positions(Positions positions, const Sequence& sequence,
                                      int prompt_token_count, int look_ahead_count) {
  const int end = static_cast<int>(sequence.tokens.size());
  const int anchor = end - look_ahead_count - 1;
  switch (positions) {
    case Positions::first:
      return {0};
    case Positions::all:
    case Positions::max:
      return make_range(0, anchor + 1);
    case Positions::text:
      return make_range(sequence.text_span.begin, sequence.text_span.end);
    case Positions::after_prompt:
      return make_range(std::min(prompt_token_count, anchor), anchor + 1);
    case Positions::last:
    case Positions::anchor:
      return {anchor};
    case Positions::look_ahead:
      return make_range(anchor + 1, end);
    case Positions::anchor_and_look_ahead:
      return make_range(anchor, end);
    case Positions::daap:
      break;
  }
  std::vector<int> daap_positions = make_range(anchor + 1, end);
  daap_positions.insert(daap_positions.begin(), look_ahead_count, anchor);
  return daap_positions;
}

// Returns false if a readout has no position to pool.
bool add_pooling_requests(Sequence& sequence, const Recipe& recipe, int prompt_token_count) {
  for (const Readout& readout : recipe.readouts) {
    const std::vector<int> positions = get_pooled_positions(
        readout.positions, sequence, prompt_token_count, count_look_ahead_tokens(recipe));
    if (positions.empty()) return false;
    const std::size_t layers_per_request = readout.router.empty() ? readout.layers.size() : 1;
    for (std::size_t layer_offset = 0; layer_offset < readout.layers.size();
         layer_offset += layers_per_request) {
      sequence.pooling_requests.push_back(
          {.site = readout.site,
           .layers = std::span(readout.layers).subspan(layer_offset, layers_per_request),
           .positions = positions,
           .is_max_pooled = readout.positions == Positions::max});
    }
  }
  return true;
}

}  // namespace

// One recipe's prompts by instruction and role. Preparing a prompt tokenizes its template, which
// may take far longer than tokenizing a text.
class Pipeline::PromptCache {
 public:
  struct PreparedPrompt {
    Prompt prompt;
    int prompt_token_count = 0;  // For Positions::after_prompt.
  };
  using Prompts = std::shared_ptr<const std::vector<PreparedPrompt>>;

  Prompts get_prompts(const Pipeline& pipeline, std::string_view instruction, Role role) {
    std::pair key(std::string(instruction), role);
    std::unique_lock lock(mutex_);
    if (const auto entry = entries_.find(key); entry != entries_.end()) return entry->second;
    lock.unlock();

    const LoadedModel& model = pipeline.loaded_model();
    const Recipe& recipe = *pipeline.get_recipe(instruction);
    const TemplateSelection selection =
        select_templates(recipe, pipeline.config(), instruction, role);
    const bool skips_prompt =
        std::ranges::contains(recipe.readouts, Positions::after_prompt, &Readout::positions);
    auto prompts = std::make_shared<std::vector<PreparedPrompt>>();
    for (const Template& prompt_template : selection.templates) {
      prompts->push_back({make_recipe_prompt(model, recipe, selection, prompt_template),
                          skips_prompt
                              ? count_prompt_tokens(model, prompt_template, selection.instruction,
                                                    recipe.max_tokens)
                              : 0});
    }

    lock.lock();
    if (entries_.size() == max_entry_count) entries_.clear();
    entries_.emplace(std::move(key), prompts);
    return prompts;
  }

 private:
  static constexpr std::size_t max_entry_count = 64;

  std::mutex mutex_;
  std::map<std::pair<std::string, Role>, Prompts> entries_;
};

Pipeline::Pipeline(const Options& options) : model_(std::make_shared<LoadedModel>(options)) {
  set_recipe(model_->recipe, options.recipe);
}

Pipeline Pipeline::with_overrides(const RecipeOptions& overrides) const {
  Pipeline result = *this;
  result.set_recipe(*recipe_, overrides);
  return result;
}

Pipeline Pipeline::with_recipe(Recipe recipe) const {
  Pipeline result = *this;
  result.set_recipe(std::move(recipe), {});
  return result;
}

Pipeline Pipeline::without_instructed_readouts(bool has_instruction) const {
  return with_recipe(remove_instructed_readouts(*recipe_, config(), has_instruction));
}

void Pipeline::set_recipe(Recipe recipe, RecipeOptions overrides) {
  if (config().is_encoder && overrides.method) {
    recipe = apply_encoder_method(*model_, std::move(recipe), *std::exchange(overrides.method, {}));
  }
  recipe = apply_overrides(std::move(recipe), overrides, config(), model_->templates);
  if (recipe.method == auto_method && !has_lm_head()) {
    recipe = remove_instructed_readouts(std::move(recipe), config());
  }
  if (reads_distribution(recipe.readouts) || reads_distribution(recipe.instructed_readouts)) {
    static_cast<void>(weights().read_output_embedding(0, 1));  // Throws without an LM head.
  }
  recipe_ = std::make_shared<Recipe>(recipe);
  instructed_recipe_ = recipe.instructed_readouts.empty()
                           ? recipe_
                           : std::make_shared<Recipe>(resolve_instructed_readouts(recipe));
  prompt_cache_ = std::make_shared<PromptCache>();
  if (!recipe_->documents.plain.empty()) check_instruction("", Role::document);
}

const std::shared_ptr<const Recipe>& Pipeline::get_recipe(std::string_view instruction) const {
  return instruction.empty() && recipe_->instruction.empty() ? recipe_ : instructed_recipe_;
}

void Pipeline::check_instruction(std::string_view instruction, Role role) const {
  prompt_cache_->get_prompts(*this, instruction, role);
}

std::vector<std::string> Pipeline::validate_instructions(const Request& request) const {
  std::vector<std::string> instructions = request.instructions;
  if (instructions.empty()) instructions.emplace_back();
  for (const std::string& instruction : instructions) check_instruction(instruction, request.role);
  return instructions;
}

TokenizedInput Pipeline::tokenize_input(std::string_view text, std::string_view instruction,
                                        Role role) const {
  TokenizedInput input{.recipe = get_recipe(instruction), .dimensions = dimensions()};
  const Recipe& recipe = *input.recipe;
  const TemplateSelection selection = select_templates(recipe, config(), instruction, role);
  if (text.empty()) return input;

  const PromptCache::Prompts prompts = prompt_cache_->get_prompts(*this, instruction, role);
  for (const auto& [prompt, prompt_token_count] : *prompts) {
    for (Window& window : prompt.make_windows(text, recipe.overflow)) {
      input.is_complete = input.is_complete && window.is_complete;
      const auto vocabulary_tokens =
          std::span(window.tokens).first(window.tokens.size() - count_look_ahead_tokens(recipe));
      if (vocabulary_tokens.empty()) continue;
      if (const Token token = std::ranges::max(vocabulary_tokens); token >= config().vocab_size) {
        fail("the tokenizer gives the id {}, but the model has only {} tokens: they do not match",
             token, config().vocab_size);
      }
      Sequence sequence{.tokens = std::move(window.tokens),
                        .weight = window.weight / static_cast<float>(selection.templates.size()),
                        .text_span = window.text_spans.back(),
                        .prefix_length = window.text_spans.front().begin};
      if (has_few_shot_examples(recipe, selection))
        sequence.example_token_count = sequence.prefix_length;
      if (add_pooling_requests(sequence, recipe, prompt_token_count))
        input.sequences.push_back(std::move(sequence));
    }
  }
  return input;
}

BatchBuilder Pipeline::make_batch_builder() const {
  return make_batch_builder(engine().get_token_budget());
}
BatchBuilder Pipeline::make_batch_builder(int token_budget) const {
  return {token_budget, config().supports_prefix_sharing()};
}

Engine& Pipeline::engine() const { return *model_->engine; }
const ModelConfig& Pipeline::config() const { return model_->model.config; }
const Weights& Pipeline::weights() const { return *model_->model.weights; }
const Tokenizer& Pipeline::tokenizer() const { return model_->tokenizer; }
const std::string& Pipeline::name() const { return model_->name; }

bool Pipeline::has_lm_head() const try {
  static_cast<void>(weights().read_output_embedding(0, 1));
  return true;
} catch (const InputError&) {
  return false;
}

int Pipeline::get_required_depth() const {
  int depth = 0;
  for (const Readout& readout : recipe_->readouts)
    depth = std::max(depth, readout.layers.back() + 1);
  return depth;
}

int Pipeline::dimensions() const {
  return recipe_->dimensions.value_or(get_full_width(*recipe_, config()));
}

}  // namespace forevec
