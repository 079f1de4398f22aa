#include <fmt/format.h>

#include <algorithm>
#include <functional>
#include <map>

#include "base/fail.h"
#include "classify/examples_file.h"
#include "classify/label_set.h"
#include "classify/output.h"
#include "cli/commands.h"
#include "cli/input.h"
#include "cli/table_command.h"
#include "frontend/console.h"

namespace forevec::cli {
namespace {

Label parse_label(const std::string& argument) {
  const std::size_t separator = argument.find('=');
  if (separator == std::string::npos) return {.name = argument};
  return {argument.substr(0, separator), argument.substr(separator + 1)};
}

std::string format_rows(const InputTable& table, std::span<const Classification> results) {
  std::vector<std::vector<std::string>> rows{{"id", "label", "confidence", "second_label", "text"}};
  for (std::size_t row = 0; row < results.size(); ++row) {
    const Classification& result = results[row];
    rows.push_back({table.ids[row], result.label.value_or("-"),
                    fmt::format("{:.2f}", result.confidence), result.second_label.value_or("-"),
                    table.texts[row]});
  }
  return format_columns(std::move(rows));
}

std::string format_label_counts(const LabelSet& label_set,
                                std::span<const Classification> results) {
  std::map<std::optional<std::string>, int> counts;
  for (const Classification& result : results) ++counts[result.label];
  std::vector<Label> labels = label_set.labels;
  std::ranges::stable_sort(labels, std::greater(),
                           [&](const Label& label) { return counts[label.name]; });
  std::vector<std::vector<std::string>> rows{{"label", "rows"}};
  for (const Label& label : labels)
    rows.push_back({label.name, std::to_string(counts[label.name])});
  return format_columns(std::move(rows));
}

std::string format_summary(std::span<const Classification> results) {
  const auto count_missing = [&](auto member) {
    return std::ranges::count_if(results, [&](const auto& result) { return !(result.*member); });
  };
  const auto empty_count = count_missing(&Classification::best_label);
  const auto unlabeled_count = count_missing(&Classification::label);
  std::string summary = "Labelled " + format_count(std::ssize(results) - unlabeled_count, "row");
  if (unlabeled_count > empty_count) {
    summary += fmt::format(", without {} below --min-confidence", unlabeled_count - empty_count);
  }
  return empty_count > 0 ? fmt::format("{}, without {} empty", summary, empty_count) : summary;
}

}  // namespace

void run_classify_command(CommandLine& parser) {
  Options model_options{.progress = make_progress_bar()};
  ClassifierOptions options;
  std::vector<std::string> labels;
  ExamplesFile examples;
  std::vector<std::string> outputs;
  bool output_json = false;
  add_classifier_options(parser, options, outputs);
  add_json_option(parser, &output_json);
  parser.add_options(
      "Labels",
      {{"--label", "NAME[=DESCRIPTION]", "Repeat it for each label", &labels},
       {"--examples", "FILE", "Labelled texts, in the columns text and label", &examples.path,
        non_empty},
       {"--label-column", "NAME", "In --examples. Default: label", &examples.label_column},
       {"--examples-sheet", "NAME", "If --examples is a workbook with several sheets",
        &examples.sheet}});
  const InputOptions input_options(parser);
  add_model_option(parser, &model_options.model);
  add_embedder_options(parser, model_options);
  parser.parse(R"(Examples:
  forevec classify tickets.csv -i "What went wrong?" --label "billing=charged wrongly" --label delivery --label login -o tagged.xlsx
  forevec classify tickets.csv -i "What went wrong?" --examples labelled.csv --min-confidence 0.7 -o tagged.csv)");

  for (const std::string& label : labels) options.labels.push_back(parse_label(label));
  if (examples.path.empty() && labels.size() < 2) {
    fail("there are fewer than 2 labels; repeat --label for each, or pass --examples");
  }
  TextInput input = input_options.resolve_for_outputs(outputs, OutputKind::labels);
  const InputTable table = read_rows_for_outputs(input, outputs);
  if (!examples.path.empty()) {
    options.examples = read_examples_file(examples, input, outputs);
  }
  const LabelSet label_set = make_label_set(options);  // Validates before the model download.

  std::vector<Classification> results;
  try {
    results = forevec::classify(Embedder(model_options), table.texts, options, make_progress_bar());
  } catch (const TextError& error) {
    fail("{}: {}", table.describe_row(error.index()), error.what());
  }
  const ResultColumnGroup columns{make_label_columns(results)};
  for (const std::string& output : outputs) {
    write_result_table(output, table, {&columns, 1});
  }

  if (output_json) {
    print(format_results_as_json(table.ids, columns.columns));
  } else {
    print(outputs.empty() ? format_rows(table, results) : format_label_counts(label_set, results));
  }
  log_message(format_summary(results) + describe_outputs(outputs));
}

}  // namespace forevec::cli
