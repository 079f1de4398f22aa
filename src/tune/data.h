#pragma once

#include <filesystem>

#include "eval/task.h"

namespace forevec {

// Reads a labelled task as fitting and held-out splits, or samples unlabelled texts into a task
// without a scorer. An empty `options.split` selects dev, validation or train, in that order.
// Throws for a test split.
Task read_tuning_data(const std::filesystem::path& path, TaskOptions options);

}  // namespace forevec
