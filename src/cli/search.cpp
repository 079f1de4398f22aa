#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <optional>

#include "base/fail.h"
#include "cli/commands.h"
#include "ffi/table.h"
#include "forevec/index.h"
#include "forevec/reranker.h"
#include "frontend/console.h"
#include "io/sources.h"
#include "io/texts.h"

namespace forevec::cli {
namespace {

std::string format_hits_json(const std::vector<SearchHit>& hits, int indent) {
  return serialize_hits(hits, indent) + "\n";
}

// Prevents line breaks and terminal escape sequences.
std::string replace_control_characters(std::string text) {
  std::ranges::replace_if(text, [](unsigned char byte) { return byte < ' ' || byte == 127; }, ' ');
  return text;
}

// As in "guide.md:12-30  Install > Linux", or "tickets.csv: 003".
std::string format_location(const SearchHit& hit) {
  std::string location =
      hit.source.empty() || hit.source == hit.id ? hit.id : hit.source + ": " + hit.id;
  if (hit.start_line > 0) location += fmt::format(":{}-{}", hit.start_line, hit.end_line);
  if (!hit.heading.empty()) location += "  " + hit.heading;
  return location;
}

std::string format_hits_text(const std::vector<SearchHit>& hits) {
  std::string text;
  for (int rank = 1; const SearchHit& hit : hits) {
    text += fmt::format("{:2}. {}  ({:.3f}{})\n    {}\n", rank++,
                        replace_control_characters(format_location(hit)), hit.score,
                        hit.relevance ? fmt::format(", relevance {:.3f}", *hit.relevance) : "",
                        replace_control_characters(hit.text));
  }
  return text;
}

std::string format_query_results(std::size_t query_index, const std::string& query,
                                 const std::vector<SearchHit>& hits) {
  return fmt::format("{}Query: {}\n{}", query_index > 0 ? "\n" : "",
                     replace_control_characters(query),
                     hits.empty() ? "Nothing was found\n" : format_hits_text(hits));
}

void report_reranking(const SearchRequest& request, const SearchResults& results) {
  if (results.reranked == 0) return;
  log_message(fmt::format(
      "The aspect {:?} is not indexed, so it reranked the top {}. To search all rows by it, "
      "give it to `forevec index`",
      request.instruction, format_count(results.reranked, "candidate")));
}

// Reads one query per line. With `output_json`, prints one line of hits per query.
void search_standard_input(const Index& index, SearchRequest request, bool output_json) {
  Table queries({"-"}, {}, "text");
  std::int64_t query_count = 0;
  for (Row row; queries.read_row(row); ++query_count) {
    request.query = row.cells[0].text;
    const SearchResults results = index.search(request);
    if (query_count == 0) report_reranking(request, results);
    print(output_json ? format_hits_json(results.hits, -1)
                      : format_query_results(query_count, request.query, results.hits));
  }
  if (query_count == 0) fail("standard input has no query: give one on each line");
}

// --queries, and the options for reading that file.
struct QueryFile {
  std::optional<std::string> path;
  std::optional<Format> format;
  TextInput input;
};

void add_query_file_options(CommandLine& parser, QueryFile& file) {
  parser.add_options("Query file",
                     {{"--queries", "FILE",
                       "Instead of a query: a file of them, searched as a batch", &file.path}});
  add_text_column_options(parser, "Query file", file.input.columns, file.input.id_column);
  add_table_options(parser, "Query file", file.format, file.input.table);
}

void reject_query_file_options(const CommandLine& parser) {
  for (const char* name :
       {"--column", "--id-column", "--format", "--encoding", "--sheet", "--no-header"}) {
    if (parser.has_option(name)) fail("{} applies only to the file of --queries", name);
  }
}

// With `output_json`, prints one list of objects with `id`, `query` and `hits`.
void search_query_file(const Index& index, const SearchRequest& request, const TextInput& input,
                       bool output_json) {
  TextReader reader(input);
  std::vector<std::string> ids;
  std::vector<std::string> queries;
  while (std::optional<Text> text = reader.next()) {
    ids.push_back(std::move(text->id));
    queries.push_back(std::move(text->text));
  }
  if (queries.empty()) fail("--queries {} has no query", input.sources.front().name());

  const std::vector<SearchResults> results = index.search_batch(queries, request);
  report_reranking(request, results.front());
  for (std::size_t query_index = 0; query_index < queries.size(); ++query_index) {
    const std::string& query = queries[query_index];
    const std::vector<SearchHit>& hits = results[query_index].hits;
    print(output_json
              ? fmt::format(R"({}{{"id":{},"query":{},"hits":{}}}{})", query_index == 0 ? "[" : " ",
                            nlohmann::json(ids[query_index]).dump(), nlohmann::json(query).dump(),
                            serialize_hits(hits), query_index + 1 == queries.size() ? "]\n" : ",\n")
              : format_query_results(query_index, query, hits));
  }
}

}  // namespace

void run_search_command(CommandLine& parser) {
  std::string path;
  Options options{.progress = make_progress_bar()};
  SearchRequest request{.progress = make_progress_bar()};
  std::string instruction_model;
  QueryFile query_file;
  std::optional<std::string> reranker_model;
  bool output_json = false;
  parser.add_options("Options", {{"--db", "FILE", "The index", &path}});
  add_search_options(parser, request, &reranker_model);
  add_json_option(parser, &output_json);
  add_query_file_options(parser, query_file);
  add_model_option(parser, &options.model,
                   "The new location of the index's model, if it has moved");
  parser.add_options(
      "Model", {{"--instruction-model", "MODEL",
                 "The new location of the aspects' model, if it has moved", &instruction_model}});
  add_embedder_options(parser, options);
  parser.parse(
      R"(An index stores its model and recipe, so a search needs no model or recipe option.

Examples:
  forevec search "my parcel never came" --db tickets.db
  forevec search "my parcel never came" -i "What went wrong?" --db tickets.db
  forevec search "how do I log in" --passages --path "guides/**" --min-score 0.35 --db docs.db
  forevec search --queries queries.txt --json --db docs.db
  forevec search --like 1042 --where status=open -k 5 --json --db tickets.db)");
  if (!query_file.path) reject_query_file_options(parser);

  const Index index(path, options, instruction_model);
  std::optional<Reranker> reranker;
  if (reranker_model) {
    options.model = *reranker_model;
    options.recipe = {};
    request.reranker = &reranker.emplace(options);
  }
  if (query_file.path) {
    query_file.input.sources = find_sources({*query_file.path}, query_file.format, {});
    search_query_file(index, request, query_file.input, output_json);
    return;
  }
  if (request.query == "-") {
    if (request.like) fail("there is both a query and --like: give one");
    search_standard_input(index, request, output_json);
    return;
  }
  const SearchResults results = index.search(request);
  report_reranking(request, results);
  if (results.hits.empty()) log_message("Nothing was found");
  print(output_json ? format_hits_json(results.hits, 2) : format_hits_text(results.hits));
}

}  // namespace forevec::cli
