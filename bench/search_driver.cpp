// Keeps an index loaded for the search benchmarks, or fills one with synthetic vectors.
//
//   search_driver search INDEX THREADS   Reads one JSON request per line; prints seconds and hits.
//   search_driver embed INDEX THREADS    The same, but only embeds `queries` and prints seconds.
//   search_driver fill INDEX DIMENSIONS  Reads a line of text and a 16-bit vector for each row.
//
// Filled rows have the columns `shard`, their number modulo 10, and `price`, modulo 1,000.

#include <chrono>
#include <iostream>
#include <optional>
#include <string>
#include <vector>

#include "forevec/index.h"
#include "forevec/reranker.h"
#include "search/index_writer.h"

namespace {

using namespace forevec;

double measure_seconds(const auto& function) {
  const auto start = std::chrono::steady_clock::now();
  function();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

void serve_embeddings(const Embedder& embedder) {
  for (std::string line; std::getline(std::cin, line);) {
    const std::vector<std::string> queries = parse_search_request(line).queries.value();
    const auto embed_queries = [&] { return embedder.embed(queries, {.role = Role::query}); };
    std::cout << '[' << measure_seconds(embed_queries) << "]\n" << std::flush;
  }
}

void serve_searches(const Index& index, int thread_count) {
  std::optional<Reranker> reranker;
  for (std::string line; std::getline(std::cin, line);) {
    auto [request, queries, rerank] = parse_search_request(line, {.max_k = 1'000'000});
    if (rerank.value_or(false)) {
      if (!reranker) reranker.emplace(Options{.threads = thread_count});
      request.reranker = &*reranker;
    }

    std::vector<SearchResults> batch;
    const double seconds = measure_seconds([&] {
      batch = queries ? index.search_batch(*queries, request) : std::vector{index.search(request)};
    });
    std::cout << '[' << seconds;
    for (const SearchResults& results : batch) std::cout << ',' << serialize_hits(results.hits);
    std::cout << "]\n" << std::flush;
  }
}

void fill_index(const std::string& path, int dimensions) {
  search::Database database(path, false);
  search::IndexWriter writer(database);
  std::vector<search::Half> vector(dimensions);
  std::string text;
  for (int id = 0; std::getline(std::cin, text); ++id) {
    std::cin.read(reinterpret_cast<char*>(vector.data()), dimensions * sizeof vector[0]);
    const IndexRow row{
        .id = std::to_string(id),
        .text = text,
        .columns = {{"shard", std::to_string(id % 10)}, {"price", std::to_string(id % 1000)}}};
    writer.insert_row({row, {{.bytes = {0, text.size()}}}},
                      {{std::vector<float>(vector.begin(), vector.end())}});
  }
  writer.commit();
}

}  // namespace

int main(int argc, char** argv) try {
  const std::vector<std::string> arguments(argv + 1, argv + argc);
  const int numeric_argument = std::stoi(arguments.at(2));
  if (arguments[0] == "fill") {
    fill_index(arguments[1], numeric_argument);
  } else if (arguments[0] == "embed") {
    serve_embeddings(Index(arguments[1], {.threads = numeric_argument}).get_embedder());
  } else {
    serve_searches(Index(arguments[1], {.threads = numeric_argument}), numeric_argument);
  }
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
