#include "forevec/dedupe.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/fail.h"
#include "cli/commands.h"
#include "cli/input.h"
#include "cli/table_command.h"
#include "dedupe/options.h"
#include "dedupe/output.h"
#include "frontend/console.h"

namespace forevec::cli {
namespace {

std::string format_duplicates(const InputTable& table, const DedupeResult& result) {
  std::vector<std::vector<std::string>> rows{
      {"id", "duplicate_of", "similarity", "text", "original"}};
  for (std::size_t row = 0; row < table.ids.size(); ++row) {
    if (!result.duplicates[row]) continue;
    const auto [original, similarity] = *result.duplicates[row];
    rows.push_back({table.ids[row], table.ids[original], fmt::format("{:.3f}", similarity),
                    table.texts[row], table.texts[original]});
  }
  return rows.size() > 1 ? format_columns(std::move(rows)) : "";
}

}  // namespace

void run_dedupe_command(CommandLine& parser) {
  Options model_options{.model = default_dedupe_model, .progress = make_progress_bar()};
  DedupeOptions options;
  std::vector<std::string> outputs;
  bool includes_duplicates = false;
  bool output_json = false;
  add_dedupe_options(parser, options, outputs, includes_duplicates, &output_json);
  const InputOptions input_options(parser);
  add_model_option(
      parser, &model_options.model,
      fmt::format("A Hugging Face id, a model directory or a saved embedder. Default: {}",
                  default_dedupe_model));
  add_embedder_options(parser, model_options);
  parser.parse(R"(Examples:
  forevec dedupe tickets.csv -o unique.csv
  forevec dedupe tickets.csv --threshold 0.85 --keep-duplicates -o marked.xlsx)");

  check_dedupe_options(options);
  if (model_options.recipe.overflow.value_or("split") != "split") {
    fail("--overflow must be split for dedupe, which compares whole texts");
  }
  TextInput input = input_options.resolve_for_outputs(outputs, OutputKind::duplicates);
  const InputTable table = read_rows_for_outputs(input, outputs);

  DedupeResult result;
  try {
    result = forevec::dedupe(Embedder(model_options), table.texts, options, make_progress_bar());
  } catch (const TextError& error) {
    fail("{}: {}", table.describe_row(error.index()), error.what());
  }
  for (const std::string& output : outputs) {
    write_deduplicated_table(output, table, result, includes_duplicates);
  }

  if (output_json) {
    print(format_results_as_json(table.ids, make_duplicate_columns(table.ids, result)));
  } else if (outputs.empty()) {
    print(format_duplicates(table, result));
  }
  const auto duplicate_count =
      std::ranges::count_if(result.duplicates, &std::optional<Duplicate>::has_value);
  log_message(fmt::format(
      "Found {} among {} at a threshold of {:.4f}{}", format_count(duplicate_count, "duplicate"),
      format_count(std::ssize(table.ids), "row"), result.threshold, describe_outputs(outputs)));
}

}  // namespace forevec::cli
