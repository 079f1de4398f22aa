#include "forevec/cluster.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/fail.h"
#include "cli/commands.h"
#include "cli/input.h"
#include "cli/table_command.h"
#include "cluster/cluster_summary.h"
#include "cluster/output.h"
#include "cluster/saved_clusters.h"
#include "frontend/console.h"

namespace forevec::cli {
namespace {

// Omits the directory, because a report is shared and a path may be private.
std::string get_title(const std::vector<Source>& sources) {
  if (sources.size() > 1) return fmt::format("{} files", sources.size());
  if (sources.empty() || sources[0].path == "-") return "";
  return repair_utf8(sources[0].path.filename().native());
}

}  // namespace

void run_cluster_command(CommandLine& parser) {
  Options model_options{.progress = make_progress_bar()};
  ClusterOptions options{.request = {.progress = make_progress_bar()}};
  ClusterOutputs outputs;
  ColumnOptions columns;
  bool output_json = false;
  add_cluster_options(parser, options, outputs, columns);
  add_json_option(parser, &output_json);
  const InputOptions input_options(parser);
  add_cluster_output_options(parser, options, outputs);
  add_model_option(parser, &model_options.model);
  add_embedder_options(parser, model_options);
  parser.parse(R"(Examples:
  forevec cluster tickets.csv -i "What went wrong?" -i "How does the customer feel?" -o report.html
  forevec cluster tickets.csv -i "What went wrong?" --by product --time created -o grouped.xlsx
  forevec cluster week1.csv -i "What went wrong?" --save-clusters problems
  forevec cluster week2.csv --clusters problems -o report.html)");

  check_cluster_outputs(outputs, columns);
  std::vector<std::string> output_paths = outputs.paths;
  if (outputs.breakdown_path) output_paths.push_back(*outputs.breakdown_path);
  TextInput input = input_options.resolve_for_outputs(output_paths, OutputKind::clusters);
  if (model_options.model.empty()) model_options.model = options.clusters;
  std::erase_if(input.sources,
                [](const Source& source) { return is_saved_clusters_file(source.path); });
  options.map = outputs.has_report();
  input.read_all_columns = columns.uses_columns() || outputs.has_row_table();
  const ClusterInput rows =
      make_cluster_input(get_title(input.sources), read_input_table(input), columns);
  check_output_limits(outputs, rows);
  // Validates before the slow model download.
  check_clustering(rows.table.texts, options);

  const Embedder embedder(model_options);
  set_interruption_message(
      "forevec: interrupted; rerun the command to resume from the cached vectors\n");
  std::vector<Grouping> groupings;
  try {
    groupings = forevec::cluster(embedder, rows.table.texts, options);
  } catch (const TextError& error) {
    fail("{}: {}", rows.table.describe_row(error.index()), error.what());
  }
  write_cluster_outputs(outputs, rows, groupings);
  set_interruption_message(nullptr);

  print(output_json ? format_rows_as_json(rows, groupings)
                    : format_cluster_summary(groupings, rows.breakdown_columns));
  const auto empty_count = std::ranges::count(groupings[0].clusters, Grouping::none);
  log_message(fmt::format("Grouped {} rows{}{}", rows.table.ids.size() - empty_count,
                          empty_count > 0 ? fmt::format(", without {} empty", empty_count) : "",
                          describe_outputs(output_paths)));
}

}  // namespace forevec::cli
