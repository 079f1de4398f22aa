#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "eval/evaluate.h"
#include "tune/report.h"

namespace forevec {

struct TuneOptions {
  // The model and initial recipe. Fields set in `embedder.recipe` are excluded from the search.
  // `embedder.progress` also reports embedding and search progress.
  Options embedder;
  std::vector<std::string> templates;  // Additional templates; default: one-word and plain.
  std::string instruction;             // For a task without one. Saved with the recipe.
  TaskOptions task{.split = ""};       // An empty split selects dev, validation or train.
  bool fast = false;  // Choose the shallowest recipe within 0.01 of the best score.
  std::filesystem::path output;
  bool overwrite = false;
  LogCallback log_message;
};

// Fits a recipe to a task or to unlabelled texts, and writes it as a saved embedder.
TuneReport tune(const std::filesystem::path& data_path, const TuneOptions& options);

}  // namespace forevec
