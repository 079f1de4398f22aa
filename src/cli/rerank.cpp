#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/fail.h"
#include "cli/commands.h"
#include "cli/input.h"
#include "ffi/unicode.h"
#include "forevec/reranker.h"
#include "frontend/console.h"

namespace forevec::cli {
namespace {

struct Rows {
  std::vector<std::string> ids;
  std::vector<std::string> texts;
  std::vector<SourceLocation> locations;
};

Rows read_rows(const TextInput& input) {
  Rows rows;
  TextReader reader(input);
  while (std::optional<Text> row = reader.next()) {
    rows.ids.push_back(std::move(row->id));
    rows.texts.push_back(std::move(row->text));
    rows.locations.push_back(row->source_location);
  }
  return rows;
}

std::string format_json(const Rows& rows, std::span<const RerankHit> hits) {
  using nlohmann::ordered_json;
  ordered_json list = ordered_json::array();
  for (const auto& [index, score] : hits) {
    list.push_back({{"id", rows.ids[index]}, {"score", score}, {"text", rows.texts[index]}});
  }
  return list.dump(2, ' ', false, ordered_json::error_handler_t::replace) + "\n";
}

std::string format_text(const Rows& rows, std::span<const RerankHit> hits) {
  std::string output;
  for (int rank = 1; const auto& [index, score] : hits) {
    std::string text = rows.texts[index];
    std::ranges::replace(text, '\n', ' ');
    output += fmt::format("{:2}. {}  ({:.3f})\n    {}\n", rank++, escape_controls(rows.ids[index]),
                          score, text);
  }
  return output;
}

void add_reranker_options(CommandLine& parser, Options& options) {
  add_model_option(parser, &options.model,
                   "A cross-encoder or a decoder reranker, as a Hugging Face id or a directory. "
                   "Default: cross-encoder/ms-marco-MiniLM-L6-v2");
  add_loading_options(parser, options);
  RecipeOptions& recipe = options.recipe;
  parser.add_options(
      "Recipe",
      {{"--template", "TEMPLATE",
        "For a decoder: qwen3-reranker, followir, or a string with {query}, {text} and "
        "optionally {instruction}",
        &recipe.prompt_template},
       {"--max-tokens", "N", "The limit for a query and a text together", &recipe.max_tokens},
       {"--overflow", "RULE", "For a longer pair: cut (the default) or error", &recipe.overflow}});
}

}  // namespace

void run_rerank_command(CommandLine& parser) {
  std::string query;
  std::optional<int> max_hit_count;
  bool output_json = false;
  Options options{.progress = make_progress_bar()};
  RerankRequest request{.progress = make_progress_bar()};
  parser.add_options("Options",
                     {{"query", "TEXT", "What the texts should be relevant to", &query}});
  add_rerank_options(parser, request, &max_hit_count);
  add_json_option(parser, &output_json);
  const InputOptions input_options(parser);
  add_reranker_options(parser, options);
  parser.parse(R"(Examples:
  forevec rerank "how do I reset my password" passages.jsonl -k 3
  forevec rerank "late delivery" tickets.csv -m Qwen/Qwen3-Reranker-0.6B -i "Find refund requests" --json)");
  if (query.empty()) fail("the query is missing; usage: forevec rerank QUERY FILE...");

  const TextInput input = input_options.resolve({});
  const Rows rows = read_rows(input);
  const Reranker reranker(options);
  RerankResults results;
  try {
    results = reranker.rerank(query, rows.texts, request);
  } catch (const TextError& error) {
    fail("{}: {}", rows.locations[error.index()].describe(), error.what());
  }
  if (results.truncated_count > 0) {
    log_message(fmt::format("Truncated {} to the token limit",
                            format_count(results.truncated_count, "pair")));
  }
  if (max_hit_count && std::cmp_less(*max_hit_count, results.hits.size())) {
    results.hits.resize(*max_hit_count);
  }
  print(output_json ? format_json(rows, results.hits) : format_text(rows, results.hits));
}

}  // namespace forevec::cli
