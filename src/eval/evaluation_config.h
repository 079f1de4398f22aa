#pragma once

#include <cstddef>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "base/matrix.h"
#include "embed/pipeline.h"
#include "eval/task.h"

namespace forevec {

// A pipeline and instruction to evaluate.
struct EvaluationConfig {
  Pipeline pipeline;
  std::string instruction;  // Used for inputs without an instruction.
};

// Throws if the templates of `config` reject any of the task's instructions.
void check_instructions(const Task& task, const EvaluationConfig& config);

using TaskInputCallback =
    std::function<void(std::size_t config, int row, const TokenizedInput& tokenized_input)>;

// Runs the task's inputs through each of `configs`, which must share one model. Equal prompts and
// common prefixes are computed once.
void run_task(const Task& task, std::span<const EvaluationConfig> configs, const Progress& progress,
              const TaskInputCallback& callback);

// Like `run_task`, but returns one embedding matrix per config.
std::vector<Matrix> embed_task(const Task& task, std::span<const EvaluationConfig> configs,
                               const Progress& progress);

}  // namespace forevec
