#include <optional>
#include <string_view>
#include <unordered_map>

#include "base/fail.h"
#include "embed/embedding_cache.h"
#include "forevec/classifier.h"

namespace forevec {
namespace {

struct DistinctEmbeddings {
  Embeddings embeddings;
  std::vector<std::optional<int>> indices;  // For each text; none if it is blank.
};

// The cache makes another run with other labels, or after an interruption, cheap.
DistinctEmbeddings embed_distinct_texts(const Embedder& embedder,
                                        std::span<const std::string> texts,
                                        const Request& request) {
  DistinctEmbeddings result{.indices = std::vector<std::optional<int>>(texts.size())};
  std::unordered_map<std::string_view, int> indices;
  std::vector<std::string> distinct_texts;
  std::vector<std::size_t> first_rows;
  for (std::size_t row = 0; row < texts.size(); ++row) {
    if (texts[row].find_first_not_of(" \t\r\n") == std::string::npos) continue;
    const auto [entry, is_new] = indices.try_emplace(texts[row], distinct_texts.size());
    result.indices[row] = entry->second;
    if (!is_new) continue;
    distinct_texts.push_back(texts[row]);
    first_rows.push_back(row);
  }
  try {
    result.embeddings = {
        .texts = distinct_texts.size(),
        .instructions = 1,
        .dimensions = static_cast<std::size_t>(embedder.dimensions()),
        .values = std::move(embed_with_cache(embedder, distinct_texts, request)[0].vectors.values)};
  } catch (const TextError& error) {
    throw TextError(first_rows[error.index()], error.what());
  }
  return result;
}

Classifier fit_classifier(const ClassifierPlan& plan) try {
  const auto [distinct, indices] =
      embed_distinct_texts(plan.embedder, plan.reference_texts, plan.request);
  Embeddings embeddings{indices.size(), 1, distinct.dimensions};
  for (const std::optional<int> index : indices) {
    embeddings.values.append_range(distinct.vector(index.value()));
  }
  return {plan, embeddings};
} catch (const TextError& error) {
  fail("the label or example \"{:.60}\": {}", plan.reference_texts[error.index()], error.what());
}

}  // namespace

std::vector<Classification> classify(const Embedder& embedder, std::span<const std::string> texts,
                                     const ClassifierOptions& options, const Progress& progress) {
  ClassifierPlan plan = make_classifier_plan(embedder, options);
  plan.request.progress = progress;
  const Classifier classifier = fit_classifier(plan);
  const auto [embeddings, indices] = embed_distinct_texts(plan.embedder, texts, plan.request);
  const std::vector<Classification> distinct_results = classifier.classify(embeddings);
  std::vector<Classification> results;
  for (const std::optional<int> index : indices) {
    results.push_back(index ? distinct_results[*index] : Classification{});
  }
  return results;
}

}  // namespace forevec
