#include "forevec/dedupe.h"

#include <algorithm>
#include <cmath>
#include <unordered_map>
#include <utility>

#include "base/fail.h"
#include "dedupe/calibration.h"
#include "dedupe/literals.h"
#include "dedupe/options.h"
#include "dedupe/representatives.h"
#include "embed/embedding_cache.h"
#include "embed/pipeline.h"
#include "ffi/unicode.h"
#include "ffi/utf8.h"

namespace forevec {
namespace {

// The first of each set of texts that are equal after `normalize_label`, without the blank ones.
struct DistinctTexts {
  std::vector<std::string> texts;
  std::vector<std::size_t> first_rows;
  std::vector<std::optional<int>> indices;  // For each row, into `texts`.
};

DistinctTexts find_distinct_texts(std::span<const std::string> texts) {
  DistinctTexts distinct;
  std::unordered_map<std::string, int> indices;
  for (std::size_t row = 0; row < texts.size(); ++row) {
    try {
      require_utf8(texts[row], "the text");
    } catch (const InputError& error) {
      throw TextError(row, error.what());
    }
    std::optional<int>& index = distinct.indices.emplace_back();
    std::string key = normalize_label(texts[row]);
    if (key.empty()) continue;
    const auto [entry, is_new] = indices.try_emplace(std::move(key), distinct.texts.size());
    index = entry->second;
    if (!is_new) continue;
    distinct.texts.push_back(texts[row]);
    distinct.first_rows.push_back(row);
  }
  return distinct;
}

Matrix embed_texts(const Embedder& embedder, std::span<const std::string> texts,
                   const Request& request) {
  return std::move(embed_with_cache(embedder, texts, request)[0].vectors);
}

}  // namespace

void check_dedupe_options(const DedupeOptions& options) {
  if (const double threshold = options.threshold.value_or(1);
      std::isnan(threshold) || threshold <= 0 || threshold > 1) {
    fail("the threshold is {}, but must be a cosine above 0 and at most 1", threshold);
  }
}

DedupeResult dedupe(const Embedder& embedder, std::span<const std::string> texts,
                    const DedupeOptions& options, const Progress& progress) {
  check_dedupe_options(options);
  const DistinctTexts distinct = find_distinct_texts(texts);
  // Truncation would give one vector to all texts with the same start.
  const Embedder splitting_embedder = embedder.with({.overflow = "split"});
  const Request request{
      .instructions = {options.instruction}, .role = Role::unspecified, .progress = progress};
  Matrix vectors;
  try {
    vectors = embed_texts(splitting_embedder, distinct.texts, request);
  } catch (const TextError& error) {
    throw TextError(distinct.first_rows[error.index()], error.what());
  }

  DedupeResult result;
  std::vector<Literals> literals(distinct.texts.size());
  if (options.threshold) {
    result.threshold = *options.threshold;
  } else {
    result.threshold = calibrate_threshold(
        embed_texts(splitting_embedder, get_calibration_texts(), request), vectors);
    std::ranges::transform(distinct.texts, literals.begin(), [&](const std::string& text) {
      return extract_literals(normalize_label(text), embedder.pipeline().tokenizer());
    });
  }
  const std::vector<int> representatives = assign_representatives(
      vectors, static_cast<float>(result.threshold),
      [&](int first, int second) { return !have_conflict(literals[first], literals[second]); },
      progress);

  for (std::size_t row = 0; row < texts.size(); ++row) {
    std::optional<Duplicate>& duplicate = result.duplicates.emplace_back();
    const std::optional<int> index = distinct.indices[row];
    if (!index) continue;
    const int original = representatives[*index];
    if (distinct.first_rows[original] == row) continue;
    const float cosine = original == *index ? 1 : dot(vectors.row(original), vectors.row(*index));
    duplicate = {distinct.first_rows[original], std::min(cosine, 1.0F)};
  }
  return result;
}

}  // namespace forevec
