#pragma once

#include <filesystem>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "eval/report.h"
#include "eval/task.h"
#include "forevec/embedder.h"

namespace forevec {

// Receives informational messages, such as the number of skipped rows.
using LogCallback = std::function<void(std::string_view)>;

struct EvalOptions {
  Options embedder;                       // `progress` also reports embedded texts.
  std::vector<std::string> methods;       // Empty: use the embedder's recipe.
  std::vector<std::string> instructions;  // Each is evaluated on tasks without instructions.
  TaskOptions task;
  LogCallback log_message;
};

// Scores each method on each task, and BM25 on ranking tasks. Validates all tasks and options
// before embedding any text.
std::vector<Result> evaluate(std::span<const std::filesystem::path> paths,
                             const EvalOptions& options);

}  // namespace forevec
