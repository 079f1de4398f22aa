#include "frontend/options.h"

#include "io/sources.h"
#include "io/table_writer.h"
#include "rerank/config.h"
#include "search/names.h"
#include "train/setting_table.h"

namespace forevec {
namespace {

Option make_instruction_option(std::string help, OptionTarget target) {
  return {"-i,--instruction", "INSTRUCTION", std::move(help), std::move(target)};
}

Option make_table_output_option(std::string_view content, std::vector<std::string>& paths) {
  return {"-o,--output", "FILE",
          fmt::format("{} as {}. May be repeated", content, table_extensions), &paths};
}

// `table` is a TableOptions or an IndexFiles, whose members differ in type.
void add_reader_options(OptionParser& parser, std::string_view section, const Choice& format,
                        auto& table) {
  parser.add_options(
      section, {{"--format", "FORMAT", "Default: by extension, and lines without one", format},
                {"--encoding", "NAME", "Such as windows-1252. Default: UTF-8, or what a BOM says",
                 &table.encoding},
                {"--sheet", "NAME", "The sheet of a workbook that has several", &table.sheet},
                {"--no-header", "", "The first row is data, and the columns are called 1, 2, ...",
                 &table.no_header}});
}

void add_task_options(OptionParser& parser, std::string_view section, TaskOptions& task,
                      const OptionTarget& aspects, const char* split_help, const char* limit_help) {
  parser.add_options(
      section,
      {{"--split", "NAME", split_help, &task.split},
       {"--limit", "N", limit_help, &task.limit},
       {"--aspect", "NAME=INSTRUCTION",
        "A label and the instruction that targets it. Two give the aspect score", aspects},
       {"--column", "NAME",
        "The column with a labelled text. Repeat it to join several. Default: text", &task.columns},
       {"--label-column", "NAME", "Default: label or cluster", &task.label_column}});
  add_table_options(parser, section, task.format, task.table);
}

}  // namespace

void add_json_option(OptionParser& parser, const OptionTarget& output_json) {
  parser.add_options("Options",
                     {{"--json", "", "Print results as JSON on standard output", output_json}});
}

void add_model_option(OptionParser& parser, const OptionTarget& model, const std::string& help) {
  parser.add_options("Model", {{"-m,--model", "MODEL", help, model, non_empty}});
}

void add_loading_options(OptionParser& parser, Options& options) {
  parser.add_options(
      "Model",
      {{"--update", "", "Ask the hub for a newer commit than the cached one", &options.update},
       {"--precision", "TYPE", "Default: the fastest that is accurate here",
        make_enum_choice(options.precision)},
       {"--device", "DEVICE", "auto (the default), cpu, cuda, cuda:N or torch-cpu",
        &options.device},
       {"--threads", "N", "Default: the cores that the process may use", &options.threads}});
}

void add_recipe_options(OptionParser& parser, RecipeOptions& recipe,
                        std::vector<std::string>* methods) {
  Option method{
      "--method", "NAME",
      "auto (the default: the answer under an instruction, else aligned-wva), "
      "answer-distribution, aligned-wva, aligned-wva-paper, va, wva, mean, last, echo or meta-eol",
      &recipe.method};
  if (methods != nullptr) {
    method.help += ". Repeat it to compare methods";
    method.target = methods;
  }
  parser.add_options(
      "Recipe",
      {method,
       {"--template", "TEMPLATE",
        "answer, gist, plain, one-word, one-word-va, one-word-zh, future, chat, echo, meta-eol, "
        "or a string with {text} and optionally {instruction}",
        &recipe.prompt_template},
       {"--site", "SITE",
        "Where vectors are read: value, attention, aligned, hidden or distribution", &recipe.site},
       {"--positions", "WHICH",
        "The tokens that are pooled: all, first, last, text, after-prompt or max; with "
        "look-ahead tokens also daap, anchor, look-ahead or anchor-and-look-ahead",
        &recipe.positions},
       {"--layers", "LIST", "Counted from 0: 20-27, 26,27,29-31 or all", &recipe.layers,
        any_python_type},
       {"--dimensions", "N", "Reduce to N dimensions and renormalize", &recipe.dimensions},
       {"--max-tokens", "N", "The window, template included", &recipe.max_tokens},
       {"--overflow", "RULE",
        "For a longer text: split (the default: average its windows), cut, cut-left, cut-tokens "
        "or error",
        &recipe.overflow}});
}

void add_embedder_options(OptionParser& parser, Options& options) {
  add_loading_options(parser, options);
  add_recipe_options(parser, options.recipe);
}

void add_request_options(OptionParser& parser, Request& request) {
  const Choice role = make_choice(
      request.role,
      {{"document", Role::document}, {"query", Role::query}, {"unspecified", Role::unspecified}});
  parser.add_options("Options",
                     {make_instruction_option(
                          "The instruction to embed with. Repeat it for several vectors per text",
                          &request.instructions),
                      {"--as", "ROLE", "Which of the recipe's templates. Default: document", role,
                       make_keyword("role")}});
}

void add_file_options(OptionParser& parser, std::vector<std::string>& paths,
                      std::vector<std::string>& include, std::vector<std::string>& exclude,
                      const OptionTarget& inline_texts) {
  parser.add_options(
      "Input",
      {{"inputs", "...",
        "Files, directories, or - for standard input: .txt (one text per line), .md (one text per "
        "file), .csv, .tsv, .jsonl and .json, each also as .gz; .parquet; .xlsx",
        &paths, make_keyword("paths")},
       {"--include", "GLOB", "Read only these files, such as '*.md'. May be repeated", &include},
       {"--exclude", "GLOB", "Skip these files or directories. May be repeated", &exclude},
       {"--text", "TEXT", "A text, instead of files. May be repeated", inline_texts}});
}

void add_text_column_options(OptionParser& parser, std::string_view section,
                             std::vector<std::string>& columns,
                             std::optional<std::string>& id_column) {
  parser.add_options(
      section,
      {{"--column", "NAME",
        "The column with the text, or a path such as fields.summary. Repeat it to join several. "
        "Default: text, or the only one",
        &columns},
       {"--id-column", "NAME", "Default: id or _id, or else the row's number", &id_column}});
}

void add_table_options(OptionParser& parser, std::string_view section,
                       std::optional<Format>& format, TableOptions& table) {
  add_reader_options(parser, section, make_enum_choice(format), table);
}

void add_cluster_options(OptionParser& parser, ClusterOptions& options, ClusterOutputs& outputs,
                         ColumnOptions& columns) {
  add_request_options(parser, options.request);
  parser.add_options(
      "Options",
      {make_table_output_option("An .html report, or the rows with their clusters", outputs.paths),
       {"-k,--groups", "N", "The number of clusters. Default: chosen for each instruction",
        &options.groups, make_keyword("k")},
       {"--seed", "N", "For the map and the sample of a large input. Default: 0", &options.seed,
        make_range(0)},
       {"--clusters", "DIRECTORY",
        "Saved clusters to assign the rows to. They supply the model and the instructions",
        &options.clusters, non_empty}});
  parser.add_options(
      "Columns",
      {{"--where", "FILTER", "Only such rows: status!=closed, created>=2026-03-01. May be repeated",
        &columns.where},
       {"--by", "COLUMN", "Count each cluster by this column's values. May be repeated",
        &columns.by},
       {"--time", "COLUMN", "Count each cluster over this column's dates", &columns.time},
       {"--period", "PERIOD", "Of --time. Default: chosen by the range of dates",
        make_enum_choice(columns.period)},
       {"--date-order", "ORDER", "dmy or mdy, for dates such as 03/04/2026. Default: inferred",
        &columns.date_order},
       {"--show", "COLUMN", "A column for the report to show and filter by. May be repeated",
        &columns.shown}});
}

void add_cluster_output_options(OptionParser& parser, ClusterOptions& options,
                                ClusterOutputs& outputs) {
  parser.add_options(
      "Output",
      {{"--breakdown", "FILE", "A table of the counts of --by and --time", &outputs.breakdown_path},
       {"--save-clusters", "DIRECTORY",
        "Save the clusters, to rename, merge and apply to later rows", &options.save_clusters,
        non_empty},
       {"--overwrite", "", "Replace other saved clusters in that directory", &options.overwrite}});
}

void add_classifier_options(OptionParser& parser, ClassifierOptions& options,
                            std::vector<std::string>& outputs) {
  parser.add_options(
      "Options",
      {make_instruction_option("The instruction that the labels answer", &options.instruction),
       {"--min-confidence", "P", "From 0 to 1. A row with a lower confidence gets no label",
        &options.min_confidence},
       make_table_output_option("The rows with their labels,", outputs)});
}

void add_dedupe_options(OptionParser& parser, DedupeOptions& options,
                        std::vector<std::string>& outputs, bool& includes_duplicates,
                        const OptionTarget& output_json) {
  parser.add_options(
      "Options", {{"--threshold", "COSINE",
                   "The lowest similarity between duplicates. Default: calibrated for the model",
                   &options.threshold},
                  make_instruction_option("For a model that takes one", &options.instruction),
                  make_table_output_option("The rows that are kept,", outputs)});
  add_json_option(parser, output_json);
  parser.add_options("Options",
                     {{"--keep-duplicates", "", "Write every row, with duplicate_of and similarity",
                       &includes_duplicates}});
}

void add_index_file_options(OptionParser& parser, IndexFiles& files,
                            const OptionTarget& inline_texts) {
  add_file_options(parser, files.paths, files.include, files.exclude, inline_texts);
  add_text_column_options(parser, "Input", files.columns, files.id_column);
  const auto format_names = get_enum_names(Format{});
  const Choice format{{format_names.begin(), format_names.end()},
                      [&files](std::string_view name) { files.format = name; }};
  add_reader_options(parser, "Input", format, files);
  parser.add_options("Input",
                     {{"--reset-options", "", "Ignore the input options that the index remembers",
                       &files.reset_options}});
  parser.add_options("Updating", {{"--keep-missing", "",
                                   "Keep rows that are missing from these files and directories",
                                   &files.keep_missing}});
}

void add_index_request_options(OptionParser& parser, IndexRequest& request) {
  parser.add_options(
      "Options",
      {make_instruction_option("An aspect to search by. May be repeated", &request.instructions),
       {"--passage-tokens", "N",
        "Longer texts become several passages. Default: 2/3 of the window, at most 256",
        &request.passage_tokens}});
  parser.add_options("Updating",
                     {{"--dry-run", "", "Show the plan, and change nothing", &request.dry_run},
                      {"--force", "", "Allow removing or replacing most of a source or directory",
                       &request.force}});
}

void add_search_options(OptionParser& parser, SearchRequest& request,
                        const OptionTarget& reranker_model) {
  parser.add_options(
      "Options",
      {{"query", "TEXT", "What to look for, or - for one query per line of standard input",
        &request.query},
       {"--like", "ID", "Instead of a query: find rows like this one", &request.like},
       {"--source", "NAME", "That row's source, if several have its id", &request.like_source,
        make_keyword("like_source")},
       make_instruction_option("The aspect to search by", &request.instruction),
       {"--query-instruction", "TEXT", "An instruction for the query alone",
        &request.query_instruction},
       {"-k", "N", "How many hits. Default: 10", &request.k},
       {"--passages", "", "Rank passages, so that a file may have several hits", &request.passages},
       {"--mode", "MODE", "Default: hybrid, but dense with -i or --like",
        make_enum_choice(request.mode)},
       {"--where", "CONDITION",
        "Only such rows: COLUMN=VALUE, or the same with !=, <, <=, > or >=. May be repeated",
        &request.filters},
       {"--date-order", "ORDER", "dmy or mdy, for ambiguous dates in --where", &request.date_order},
       {"--path", "GLOB", "Only these sources, such as 'guides/**'. May be repeated",
        &request.paths},
       {"--reranker", "MODEL",
        "Reorder the best hits with this model, such as cross-encoder/ms-marco-MiniLM-L6-v2",
        reranker_model, non_empty},
       {"--min-score", "X", "Omit the hits whose relevance is lower", &request.min_score},
       {"--candidates", "N",
        "The hits to rerank. Default: 20 for --reranker, 50 for an aspect that was not indexed",
        &request.candidates}});
}

void add_rerank_options(OptionParser& parser, RerankRequest& request,
                        const OptionTarget& max_hit_count) {
  parser.add_options(
      "Options",
      {{"-i,--instruction", "TEXT", "What relevant means, for a decoder reranker",
        &request.instruction},
       {"-k", "N", "How many texts to print. Default: all", max_hit_count},
       {"--activation", "NAME", "sigmoid gives scores from 0 to 1. Default: the model's own",
        make_enum_choice(request.activation)}});
}

void add_eval_options(OptionParser& parser, EvalOptions& options, std::vector<std::string>& tasks,
                      const OptionTarget& aspects) {
  parser.add_options(
      "Options",
      {{"tasks", "...", "Directories or tables, each known by its files and columns", &tasks},
       make_instruction_option("The instruction to embed with, in tasks that have none. Repeat it "
                               "to compare instructions",
                               &options.instructions)});
  add_task_options(parser, "Tasks", options.task, aspects,
                   "Which table of a directory. Default: test",
                   "A sample of N rows or queries, for a quick look");
  add_model_option(parser, &options.embedder.model);
  add_loading_options(parser, options.embedder);
  add_recipe_options(parser, options.embedder.recipe, &options.methods);
}

void add_tune_options(OptionParser& parser, TuneOptions& options, std::filesystem::path& data_path,
                      const OptionTarget& aspects) {
  parser.add_options(
      "Options",
      {{"data", "PATH", "A task, as for `forevec eval`, or texts without labels", &data_path},
       {"-o,--output", "DIRECTORY", "Where to save the embedder", &options.output},
       {"--overwrite", "", "Replace a saved embedder that is there", &options.overwrite},
       make_instruction_option(
           "The instruction to embed with, in a task that has none. It is saved with the recipe",
           &options.instruction),
       {"--try", "TEMPLATE",
        "A template to try beside the recipe's own; repeat it. Default: one-word and plain",
        &options.templates, make_keyword("try_templates")},
       {"--fast", "", "Take the shallowest recipe within a point of the best", &options.fast}});
  add_task_options(parser, "Data", options.task, aspects,
                   "Default: dev, else validation, else train. Never test",
                   "The sample. Default: 1,000 rows, 100 queries or 2,000 unlabelled texts");
  add_model_option(parser, &options.embedder.model);
  add_embedder_options(parser, options.embedder);
}

void add_train_options(OptionParser& parser, TrainOptions& options,
                       const OptionTarget& output_json) {
  parser.add_options(
      "Options",
      {{"-o,--output", "DIRECTORY", "Where to save the embedder", &options.output},
       {"--overwrite", "", "Replace an embedder or an unfinished run there", &options.overwrite},
       {"--resume", "", "Resume from the last checkpoint, if there is one", &options.resume}});
  add_json_option(parser, output_json);
  add_model_option(parser, &options.model.model);
  training::ParsedSettings unused_settings;
  for (const training::SettingDefinition& definition : make_setting_table(unused_settings)) {
    const Option& option = definition.option;
    parser.add_options(definition.section,
                       {{option.names, option.placeholder, definition.format_help(),
                         &options.settings[definition.get_name()], any_python_type}});
  }
  add_table_options(parser, "Rows", options.format, options.table);
  add_embedder_options(parser, options.model);
}

}  // namespace forevec
