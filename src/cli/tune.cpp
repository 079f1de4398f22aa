#include "tune/tune.h"

#include <string>
#include <vector>

#include "base/fail.h"
#include "cli/commands.h"
#include "cli/input.h"
#include "frontend/console.h"

namespace forevec::cli {

void run_tune_command(CommandLine& parser) {
  TuneOptions options{.embedder = {.progress = make_progress_bar()}, .log_message = log_message};
  std::filesystem::path data_path;
  std::vector<std::string> aspects;
  bool output_json = false;
  add_tune_options(parser, options, data_path, &aspects);
  add_json_option(parser, &output_json);
  parser.parse(
      R"(The recipe options give the start. A --template, --site, --positions or --layers stays as given.

Examples:
  forevec tune data/stsb -o my-embedder
  forevec tune tickets.csv --label-column team -i "What went wrong?" --fast -o triage
  forevec tune notes.txt --dimensions 128 -o short)");

  if (data_path.empty()) fail("there is no data; name a directory or a table");
  options.task.aspects = parse_aspects(aspects);
  const TuneReport report = forevec::tune(data_path, options);
  print(output_json ? format_tune_json(report) : format_tune_text(report));
}

}  // namespace forevec::cli
