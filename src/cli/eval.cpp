#include <filesystem>
#include <string>
#include <vector>

#include "cli/commands.h"
#include "cli/input.h"
#include "eval/evaluate.h"
#include "frontend/console.h"

namespace forevec::cli {

void run_eval_command(CommandLine& parser) {
  EvalOptions options{.embedder = {.progress = make_progress_bar()}, .log_message = log_message};
  std::vector<std::string> paths;
  std::vector<std::string> aspects;
  bool output_json = false;
  add_eval_options(parser, options, paths, &aspects);
  add_json_option(parser, &output_json);
  parser.parse(R"(Examples:
  forevec eval data/stsb data/scifact --method va --method aligned-wva
  forevec eval tickets.csv --label-column team -i "What went wrong?"
  forevec eval data/cebab --aspect "food=How was the food?" --aspect "service=How was the service?")");

  options.task.aspects = parse_aspects(aspects);
  const std::vector<Result> results =
      evaluate(std::vector<std::filesystem::path>(paths.begin(), paths.end()), options);
  print(output_json ? format_results_json(results) : format_results_table(results));
}

}  // namespace forevec::cli
