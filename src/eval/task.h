#pragma once

#include <filesystem>
#include <span>

#include "datasets/task.h"

namespace forevec {

// Detects the task kind from file names, columns and questions.json. Throws InputError if the task
// cannot be scored.
Task read_task(const std::filesystem::path& path, const TaskOptions& options);

// Returns a task with the fitting split's comparisons, the held-out split's scorer, and the inputs
// of both.
Task read_tuning_splits(const std::filesystem::path& path, TaskOptions options);

// True if `path` is a labelled task rather than unlabelled texts.
bool has_labels(const std::filesystem::path& path, const TaskOptions& options);

// Throws if no task uses an --aspect or --instruction, which would otherwise be silently ignored.
void require_options_used(std::span<const Task> tasks, const TaskOptions& options,
                          bool has_instruction);

}  // namespace forevec
