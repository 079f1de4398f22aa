#include "inspect/inspect.h"

#include <algorithm>
#include <optional>
#include <string>
#include <vector>

#include "base/fail.h"
#include "cli/commands.h"
#include "frontend/console.h"
#include "io/partial_file.h"

namespace forevec::cli {
namespace {

// A value passed once applies to both inputs.
std::string get_value_at(std::size_t input_index, const std::vector<std::string>& values) {
  return values.empty() ? "" : values[std::min(input_index, values.size() - 1)];
}

}  // namespace

void run_inspect_command(CommandLine& parser) {
  InspectOptions options{.embedder = {.progress = make_progress_bar()}};
  std::vector<std::string> texts;
  std::vector<std::string> instructions;
  std::vector<std::string> gold_outputs;
  Role first_role = Role::document;
  std::optional<std::string> output;
  bool output_json = false;
  const Choice role =
      make_choice(first_role, {{"document", Role::document}, {"query", Role::query}});
  parser.add_options(
      "Options",
      {{"--text", "TEXT", "The text. Give two for a pair", &texts},
       {"-i,--instruction", "INSTRUCTION", "The instruction to embed with. Give two for one each",
        &instructions},
       {"--gold", "ANSWER", "The right answer, to compare states with. Give two for one each",
        &gold_outputs},
       {"--as", "ROLE", "The first text's templates. Default: document", role},
       {"-o,--output", "FILE", "The page, an .html file that works offline", &output}});
  add_json_option(parser, &output_json);
  add_model_option(parser, &options.embedder.model);
  add_embedder_options(parser, options.embedder);
  parser.parse(R"(Examples:
  forevec inspect --text "my parcel never came" --text "the box is lost" -i "What went wrong?" -o page.html
  forevec inspect --text "great food, rude staff" -i "How was the food?" -i "How was the service?" -o page.html
  forevec inspect -m my-embedder --text "my parcel never came" -i "What is missing?" --gold "a parcel" --json)");

  if (texts.empty()) fail("give a text to inspect with --text, or two for a pair");
  const std::size_t input_count =
      std::max({texts.size(), instructions.size(), gold_outputs.size()});
  if (input_count > 2)
    fail("inspect takes a pair at most: give --text, -i and --gold once or twice");
  for (std::size_t index = 0; index < input_count; ++index) {
    options.inputs.push_back({get_value_at(index, texts), get_value_at(index, instructions),
                              index == 0 ? first_role : Role::document,
                              get_value_at(index, gold_outputs)});
  }
  if (!output && !output_json) fail("give -o page.html for a page, or --json for the numbers");
  if (output && !output->ends_with(".html")) fail("{} is not an .html file", *output);
  if (output) PartialFile::check_writable(*output);

  const std::string inspection = forevec::inspect(options);
  if (output) {
    PartialFile page(*output);
    page.restart();
    page.append(render_inspection_page(inspection));
    page.commit();
    log_message("Wrote " + *output);
  }
  if (output_json) print(inspection + "\n");
}

}  // namespace forevec::cli
