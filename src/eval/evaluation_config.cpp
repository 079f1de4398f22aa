#include "eval/evaluation_config.h"

#include <algorithm>
#include <set>
#include <string_view>
#include <utility>

#include "base/fail.h"
#include "embed/run.h"

namespace forevec {
namespace {

// Pretrained retrievers have a separate query prompt, and only that prompt takes the instruction.
bool has_query_only_instruction(const Recipe& recipe) {
  return recipe.documents.plain != recipe.queries.plain &&
         recipe.documents.instructed == recipe.queries.instructed;
}

std::pair<std::string_view, Role> resolve_instruction(const Task& task, const Input& input,
                                                      const EvaluationConfig& config) {
  const Role role = input.role.value_or(Role::document);
  if (!can_follow_instruction(config.pipeline.recipe(), config.pipeline.config())) {
    return {config.instruction, role};  // A baseline: it ignores the task's instructions.
  }
  if (!input.instruction.empty()) return {input.instruction, role};
  if (input.role == Role::document && has_query_only_instruction(config.pipeline.recipe())) {
    return {"", role};
  }
  return {config.instruction.empty() ? task.default_instruction : config.instruction, role};
}

}  // namespace

void check_instructions(const Task& task, const EvaluationConfig& config) {
  std::set<std::pair<std::string_view, Role>> requests;
  for (const auto& [input, location] : task.inputs)
    requests.insert(resolve_instruction(task, input, config));
  for (const auto& request : requests) {
    try {
      config.pipeline.check_instruction(request.first, request.second);
    } catch (const InputError& error) {
      fail("{}, {}: {}", task.path.string(), config.pipeline.recipe().method, error.what());
    }
  }
}

void run_task(const Task& task, std::span<const EvaluationConfig> configs, const Progress& progress,
              const TaskInputCallback& callback) {
  std::vector<const std::pair<const Input, InputLocation>*> entries;
  for (const auto& entry : task.inputs) entries.push_back(&entry);
  const auto tokenize = [&](std::size_t index, std::size_t config_index) {
    const Input& input = entries[index]->first;
    const auto [instruction, role] = resolve_instruction(task, input, configs[config_index]);
    return configs[config_index].pipeline.tokenize_input(input.text, instruction, role);
  };
  const auto report_progress = [&](std::size_t completed_count) {
    if (progress) progress("Embedding " + task.path.string(), completed_count, entries.size());
  };
  try {
    run_stream(configs.front().pipeline,
               {entries.size(), configs.size(), tokenize, report_progress},
               [&](std::size_t index, std::size_t config_index, const TokenizedInput& input) {
                 callback(config_index, entries[index]->second.row, input);
               });
  } catch (const TextError& error) {
    fail("{}: {}", entries[error.index()]->second.source_location, error.what());
  }
}

std::vector<Matrix> embed_task(const Task& task, std::span<const EvaluationConfig> configs,
                               const Progress& progress) {
  const int input_count = static_cast<int>(task.inputs.size());
  std::vector<Matrix> vectors;
  for (const EvaluationConfig& config : configs) {
    vectors.push_back(Matrix::zeros(input_count, config.pipeline.dimensions()));
  }
  run_task(task, configs, progress,
           [&](std::size_t config_index, int row, const TokenizedInput& tokenized_input) {
             std::ranges::copy(tokenized_input.postprocess(),
                               vectors[config_index].row(row).begin());
           });
  return vectors;
}

}  // namespace forevec
