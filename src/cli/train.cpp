#include "train/train.h"

#include <fmt/format.h>

#include <string>
#include <vector>

#include "cli/commands.h"
#include "frontend/console.h"
#include "recipe/enum_names.h"

namespace forevec::cli {

void run_train_command(CommandLine& parser) {
  TrainOptions options{.log_message = log_message};
  std::vector<std::string> positional_arguments;
  bool output_json = false;
  parser.add_options(
      "Options",
      {{"objective-and-data", "...",
        "instemb or answer, then tables with the columns instruction, input and output; or "
        "contrastive, then tables with query, positive and negative, or BEIR directories",
        &positional_arguments}});
  add_train_options(parser, options, &output_json);
  parser.parse(R"(Examples:
  forevec train instemb answers.jsonl --minutes 20 -o my-embedder
  forevec train contrastive data/scifact --method va -o my-retriever
  forevec train contrastive pairs.csv --modules values --epochs 10 -o my-retriever)");

  if (positional_arguments.empty())
    fail("name an objective: {}", format_list(get_enum_names(Objective{})));
  options.objective = parse_enum<Objective>("objective", positional_arguments.front());
  options.data.assign(positional_arguments.begin() + 1, positional_arguments.end());

  TrainResult result;
  run_interruptible([&](const Progress& progress) {
    options.progress = options.model.progress = progress;
    result = forevec::train(options);
  });
  log_message(fmt::format("Saved {}: {} steps, {} examples, {:.0f} s", result.output.string(),
                          result.step_count, result.example_count, result.seconds));
  if (output_json) print(result.json() + "\n");
}

}  // namespace forevec::cli
