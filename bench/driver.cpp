// Runs forevec as a benchmark worker: `bench_driver MODEL PRECISION THREADS`. worker.py describes
// the protocol.

#include <chrono>
#include <iostream>
#include <map>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <vector>

#include "embed/run.h"
#include "embed/scoring.h"
#include "forevec/embedder.h"

namespace {

using nlohmann::json;

forevec::RecipeOptions parse_recipe(const json& message) {
  forevec::RecipeOptions recipe;
  if (message.at("method").is_string()) recipe.method = message["method"].get<std::string>();
  if (message.at("template").is_string())
    recipe.prompt_template = message["template"].get<std::string>();
  return recipe;
}

json handle_request(const forevec::Embedder& embedder, const json& message) {
  const auto texts = message.at("texts").get<std::vector<std::string>>();
  const forevec::Request request{.instructions = message.at("instructions")};

  const auto start = std::chrono::steady_clock::now();
  const forevec::Embeddings embeddings = embedder.embed(texts, request);
  const std::chrono::duration<double> duration = std::chrono::steady_clock::now() - start;

  return {
      {"seconds", duration.count()}, {"values", embeddings.values}, {"tokens", embeddings.tokens}};
}

json rerank(const forevec::Pipeline& pipeline, const json& message) {
  static const forevec::PairClassifier classifier(pipeline);
  const auto query = message.at("query").get<std::string>();
  const auto start = std::chrono::steady_clock::now();
  std::vector<forevec::TokenizedInput> inputs;
  for (const std::string text : message.at("texts"))
    inputs.push_back(classifier.tokenize_pair(query, text));
  forevec::run_inputs(pipeline, inputs, [](double) {});
  std::vector<float> values;
  std::vector<int> tokens;
  for (const auto& input : inputs) {
    values.append_range(classifier.compute_logits(input));
    tokens.push_back(input.count_tokens());
  }
  const std::chrono::duration<double> duration = std::chrono::steady_clock::now() - start;
  return {{"seconds", duration.count()}, {"values", values}, {"tokens", tokens}};
}

void serve_requests(forevec::Options options) {
  std::optional<forevec::Embedder> embedder;
  for (std::string line; std::getline(std::cin, line);) {
    const json message = json::parse(line);
    if (message.at("query").is_string()) {
      static const forevec::Pipeline pipeline(options);
      std::cout << rerank(pipeline, message) << '\n' << std::flush;
      continue;
    }
    options.recipe = parse_recipe(message);
    if (!embedder) embedder.emplace(options);
    std::cout << handle_request(embedder->with(options.recipe), message) << '\n' << std::flush;
  }
}

}  // namespace

int main(int argc, char** argv) {
  const std::vector<std::string> arguments(argv + 1, argv + argc);
  const std::map<std::string, forevec::Precision> precisions{{"int8", forevec::Precision::int8},
                                                             {"bf16", forevec::Precision::bf16},
                                                             {"f32", forevec::Precision::f32}};
  try {
    serve_requests({.model = arguments.at(0),
                    .precision = precisions.at(arguments.at(1)),
                    .device = "cpu",
                    .threads = std::stoi(arguments.at(2))});
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
