#pragma once

#include <span>
#include <string>

#include "eval/task.h"

namespace forevec {

struct Result {
  std::string task;
  std::string kind;
  std::string method;
  std::string instruction;  // The --instruction used, if any.
  Scores scores;
};

// Both print scores as percentages.
std::string format_results_table(std::span<const Result> results);
std::string format_results_json(std::span<const Result> results);

}  // namespace forevec
