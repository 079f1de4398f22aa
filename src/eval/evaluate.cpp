#include "eval/evaluate.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/fail.h"
#include "eval/evaluation_config.h"
#include "ffi/utf8.h"

namespace forevec {
namespace {

std::vector<Pipeline> load_methods(Options options, const std::vector<std::string>& methods) {
  if (!methods.empty()) options.recipe.method = methods.front();
  std::vector<Pipeline> pipelines{Pipeline(options)};
  while (pipelines.size() < methods.size()) {
    options.recipe.method = methods[pipelines.size()];
    pipelines.push_back(pipelines.front().with_overrides(options.recipe));
  }
  return pipelines;
}

std::vector<EvaluationConfig> make_configs(const Task& task, const std::vector<Pipeline>& pipelines,
                                           std::vector<std::string> instructions) {
  if (instructions.empty() || task.has_instructions()) instructions = {""};
  std::vector<EvaluationConfig> configs;
  for (const Pipeline& pipeline : pipelines) {
    for (const std::string& instruction : instructions) {
      configs.push_back({pipeline, instruction});
      check_instructions(task, configs.back());
    }
  }
  return configs;
}

// Returns the basename of the task's path if it is unique among `tasks`, else the full path.
std::string get_task_name(const Task& task, const std::vector<Task>& tasks) {
  const auto get_basename = [](const Task& other_task) {
    const auto path = std::filesystem::absolute(other_task.path).lexically_normal();
    return (path.has_filename() ? path : path.parent_path()).filename().string();
  };
  const std::string name = get_basename(task);
  return std::ranges::count(tasks, name, get_basename) == 1 ? name : task.path.string();
}

}  // namespace

std::vector<Result> evaluate(std::span<const std::filesystem::path> paths,
                             const EvalOptions& options) {
  if (paths.empty()) fail("there is no task; name a directory or a table");
  for (const auto& instruction : options.instructions) require_utf8(instruction, "--instruction");
  std::vector<Task> tasks;
  for (const auto& path : paths) tasks.push_back(read_task(path, options.task));
  require_options_used(tasks, options.task, !options.instructions.empty());
  const std::vector<Pipeline> pipelines = load_methods(options.embedder, options.methods);
  std::vector<std::vector<EvaluationConfig>> configs;
  for (const Task& task : tasks) {
    configs.push_back(make_configs(task, pipelines, options.instructions));
  }

  std::vector<Result> results;
  for (std::size_t task_index = 0; task_index < tasks.size(); ++task_index) {
    const Task& task = tasks[task_index];
    const std::string name = get_task_name(task, tasks);
    for (const std::string& note : task.notes) {
      if (options.log_message) options.log_message(fmt::format("{}: {}", name, note));
    }
    const Pipeline& first = pipelines.front();
    if (options.log_message && (task.has_instructions() || !task.default_instruction.empty()) &&
        !can_follow_instruction(first.recipe(), first.config())) {
      options.log_message(
          fmt::format("{}: the model is an encoder, so it ignores the task's instructions", name));
    }
    const std::vector<Matrix> vectors =
        embed_task(task, configs[task_index], options.embedder.progress);
    for (std::size_t config_index = 0; config_index < vectors.size(); ++config_index) {
      const auto& [pipeline, instruction] = configs[task_index][config_index];
      results.push_back({name, task.kind, pipeline.recipe().method, instruction,
                         task.score(vectors[config_index])});
    }
    if (task.score_keywords) {
      results.push_back({name, task.kind, "bm25", "", task.score_keywords()});
    }
  }
  return results;
}

}  // namespace forevec
