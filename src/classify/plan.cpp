#include "classify/plan.h"

#include <algorithm>
#include <array>
#include <string_view>
#include <utility>

#include "embed/pipeline.h"
#include "recipe/methods.h"

namespace forevec {
namespace {

// Their mean vector estimates the model's bias under an instruction, such as a preference for the
// answer "against". The mean of the input rows would make a label depend on the other rows.
constexpr auto background_texts = std::to_array<std::string_view>({
    "Thanks, that was wonderful!",
    "It broke again, and nobody cares.",
    "What time does it start tomorrow?",
    "Please get rid of the old one.",
    "People should be free to choose.",
    "That does more harm than good.",
    "Make a note of it for Friday.",
    "The staff seemed busy that day.",
    "They are all the same, those people.",
    "It was fine, I suppose.",
    "Prices rose slightly in March.",
    "I love how simple it is.",
});

// A bare word such as "for" does not make a model give that answer, and no single wording suits
// every instruction.
std::vector<std::string> make_label_texts(std::string phrase, bool has_instruction) {
  std::ranges::replace(phrase, '_', ' ');
  if (!has_instruction) return {phrase};
  return {"The answer is \"" + phrase + "\".", "This text is " + phrase + ".",
          "Category: " + phrase};
}

}  // namespace

ClassifierPlan make_classifier_plan(const Pipeline& pipeline, const ClassifierOptions& options) {
  ClassifierPlan::State state{.label_set = make_label_set(options),
                              .background_count = background_texts.size(),
                              .min_confidence = options.min_confidence};
  const std::optional<Recipe> split_recipe =
      options.instruction.empty() ? std::nullopt : split_answer_readouts(pipeline.recipe());
  if (split_recipe) state.part_weights = {0.3F, 0.7F};  // Chosen on development data.
  ClassifierPlan plan{
      .embedder = Embedder::from_pipeline(std::make_shared<const Pipeline>(
          split_recipe ? pipeline.with_recipe(*split_recipe) : pipeline)),
      .request = {.instructions = {options.instruction}, .role = Role::unspecified}};
  pipeline.check_instruction(options.instruction, plan.request.role);
  for (int index = 0; const Label& label : state.label_set.labels) {
    for (const std::string& phrase : {label.name, label.description}) {
      if (phrase.empty()) continue;
      plan.reference_texts.append_range(make_label_texts(phrase, !options.instruction.empty()));
      state.label_text_labels.resize(plan.reference_texts.size(), index);
    }
    ++index;
  }
  for (const std::string_view text : background_texts) plan.reference_texts.emplace_back(text);
  plan.reference_texts.append_range(state.label_set.example_texts);
  plan.state = std::make_shared<const ClassifierPlan::State>(std::move(state));
  return plan;
}

ClassifierPlan make_classifier_plan(const Embedder& embedder, const ClassifierOptions& options) {
  return make_classifier_plan(embedder.pipeline(), options);
}

}  // namespace forevec
