#include "forevec/index.h"

#include <fmt/ranges.h>

#include <nlohmann/json.hpp>
#include <utility>

#include "base/fail.h"
#include "cli/commands.h"
#include "cli/input.h"
#include "frontend/console.h"

namespace forevec::cli {
namespace {

using nlohmann::ordered_json;

struct IndexArguments {
  std::string path;
  Options options{.progress = make_progress_bar()};
  std::string instruction_model;
  IndexRequest request{.progress = make_progress_bar()};
  IndexFiles files;
  std::vector<IndexRow> inline_rows;
  std::vector<std::string> removed_ids;
  std::optional<std::string> source;
  std::vector<std::string> removed_sources;
  std::optional<std::string> output;
  bool output_json = false;

  [[nodiscard]] bool has_additions() const {
    return !files.paths.empty() || !inline_rows.empty() || !request.instructions.empty();
  }
  [[nodiscard]] bool has_removals() const {
    return !removed_ids.empty() || !removed_sources.empty();
  }
};

IndexArguments parse_index_arguments(CommandLine& parser) {
  IndexArguments arguments;
  std::vector<std::string> inline_texts;
  parser.add_options("Options", {{"--db", "FILE", "The index", &arguments.path}});
  add_index_file_options(parser, arguments.files, &inline_texts);
  add_index_request_options(parser, arguments.request);
  add_json_option(parser, &arguments.output_json);
  parser.add_options(
      "Removing and exporting",
      {{"--remove", "ID", "Remove this row. May be repeated", &arguments.removed_ids},
       {"--source", "NAME", "The source of those rows, or a name for piped rows and --text",
        &arguments.source},
       {"--remove-source", "NAME", "Remove all rows of this file. May be repeated",
        &arguments.removed_sources},
       {"--export", "FILE", "Write the passages and their vectors to a .parquet file",
        &arguments.output}});
  add_model_option(parser, &arguments.options.model,
                   "For a new index: a Hugging Face id, a model directory or a saved embedder. "
                   "Default: sentence-transformers/all-MiniLM-L6-v2, or with a recipe option the "
                   "default LLM");
  parser.add_options("Model", {{"--instruction-model", "MODEL",
                                "The model for -i. Default: that of -m or, if that is an encoder, "
                                "HuggingFaceTB/SmolLM2-360M-Instruct",
                                &arguments.instruction_model, non_empty}});
  add_embedder_options(parser, arguments.options);
  parser.parse(R"(A Markdown or HTML file is one document, and so is a text file in a directory.

Examples:
  forevec index tickets.csv -i "What went wrong?" --db tickets.db
  forevec index notes/ --db notes.db
  forevec index tickets.csv --db tickets.db --dry-run
  forevec index --db tickets.db --remove 1042
  forevec index --db tickets.db --export tickets.parquet)");

  check_single_input_kind(arguments.files.paths, inline_texts);
  arguments.files.pipe_source = arguments.source.value_or("");
  for (const std::string& text : inline_texts) {
    arguments.inline_rows.push_back({.text = text, .source = arguments.files.pipe_source});
  }
  if (arguments.source && arguments.removed_ids.empty() && arguments.inline_rows.empty() &&
      arguments.files.paths.empty()) {
    fail("--source needs --remove, --text or a pipe");
  }
  if (arguments.request.dry_run && arguments.output) fail("give either --dry-run or --export");
  if (arguments.has_removals() && (arguments.has_additions() || arguments.output)) {
    fail("remove rows in a separate command, without adding or exporting");
  }
  return arguments;
}

std::int64_t remove_rows(const Index& index, const IndexArguments& arguments) {
  const std::vector<std::string>& ids = arguments.removed_ids;
  const bool dry_run = arguments.request.dry_run;
  std::int64_t removed_count = ids.empty() ? 0 : index.remove(ids, arguments.source, dry_run);
  try {
    for (const std::string& source : arguments.removed_sources)
      removed_count += index.remove_source(source, dry_run);
  } catch (const InputError& error) {
    if (dry_run) throw;
    fail("{}; {} removed before it", error.what(), format_count(removed_count, "row"));
  }
  return removed_count;
}

IndexSummary apply_changes(const Index& index, const IndexArguments& arguments) {
  if (!arguments.has_additions()) return {.removed = remove_rows(index, arguments)};
  set_interruption_message("forevec: interrupted; rerun the command to resume\n");
  const IndexSummary summary = arguments.inline_rows.empty()
                                   ? index.add_files(arguments.files, arguments.request)
                                   : index.add(arguments.inline_rows, arguments.request);
  set_interruption_message(nullptr);
  return summary;
}

// For an IndexSummary or a SourceChanges.
std::string format_counts(const auto& counts) {
  return fmt::format("{} added, {} changed, {} unchanged, {} removed", counts.added, counts.changed,
                     counts.unchanged, counts.removed);
}

ordered_json counts_to_json(const auto& counts) {
  return {{"added", counts.added},
          {"changed", counts.changed},
          {"unchanged", counts.unchanged},
          {"removed", counts.removed}};
}

std::string format_plan(const IndexSummary& summary) {
  std::string lines;
  for (const SourceChanges& changes : summary.sources) {
    lines += fmt::format("{:?}{}: {}\n", changes.source,
                         changes.moved_from ? fmt::format(" (was {:?})", *changes.moved_from) : "",
                         format_counts(changes));
  }
  lines += fmt::format("Planned rows: {}\n", format_counts(summary));
  if (!summary.requires_force.empty()) {
    lines += fmt::format("It requires --force:\n  {}\n", fmt::join(summary.requires_force, "\n  "));
  }
  return lines;
}

ordered_json summary_to_json(const IndexSummary& summary) {
  ordered_json json_summary = counts_to_json(summary);
  json_summary["empty"] = summary.empty;
  json_summary["embedded_passages"] = summary.embedded_passages;
  ordered_json& sources = json_summary["sources"] = ordered_json::array();
  for (const SourceChanges& changes : summary.sources) {
    ordered_json source{{"source", changes.source}, {"moved_from", nullptr}};
    if (changes.moved_from) source["moved_from"] = *changes.moved_from;
    source.update(counts_to_json(changes));
    sources.push_back(std::move(source));
  }
  json_summary["requires_force"] = summary.requires_force;
  return json_summary;
}

void log_summary(const IndexArguments& arguments, const IndexSummary& summary,
                 const ordered_json& description) {
  std::string lines;
  if (arguments.has_additions() || arguments.has_removals()) {
    lines = fmt::format("Rows: {}. Embedded {}\n", format_counts(summary),
                        format_count(summary.embedded_passages, "passage"));
  }
  if (summary.empty > 0) {
    lines += fmt::format("  {}, which no search finds\n", format_count(summary.empty, "empty row"));
  }
  lines +=
      fmt::format("{} has {} in {}", arguments.path, format_count(description.at("rows"), "row"),
                  format_count(description.at("passages"), "passage"));
  for (const auto& aspect : description.at("aspects"))
    lines += "\n  aspect: " + aspect.get<std::string>();
  if (description.contains("model")) {
    lines += fmt::format("\n  {}, fingerprint {}", description.at("model").get<std::string>(),
                         description.at("fingerprint").get<std::string>());
    const ordered_json& instruction_model = description.at("instruction_model");
    if (!instruction_model.is_null() &&
        instruction_model.at("fingerprint") != description.at("fingerprint")) {
      lines += fmt::format("\n  for aspects: {}, fingerprint {}",
                           instruction_model.at("model").get<std::string>(),
                           instruction_model.at("fingerprint").get<std::string>());
    }
  }
  if (arguments.output) lines += "\nExported to " + *arguments.output;
  log_message(lines);
}

}  // namespace

void run_index_command(CommandLine& parser) {
  const IndexArguments arguments = parse_index_arguments(parser);
  const Index index(arguments.path, arguments.options, arguments.instruction_model);
  const IndexSummary summary = apply_changes(index, arguments);
  ordered_json json_summary = summary_to_json(summary);
  if (arguments.request.dry_run) {
    print(arguments.output_json ? json_summary.dump(2) + "\n" : format_plan(summary));
    log_message("Dry run: nothing was changed");
    return;
  }
  if (arguments.output) index.export_parquet(*arguments.output, make_progress_bar());

  const auto description = ordered_json::parse(index.describe());
  log_summary(arguments, summary, description);
  if (!arguments.output_json) return;
  json_summary.update(description);
  print(json_summary.dump(2) + "\n");
}

}  // namespace forevec::cli
