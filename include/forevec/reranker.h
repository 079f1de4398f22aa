#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "forevec/embedder.h"

namespace forevec {

/// The function that maps a model's relevance logit to a score. `sigmoid` gives 0 to 1.
enum class ScoreActivation : std::uint8_t { identity, sigmoid };

struct RerankRequest {
  /// Defines relevance for a decoder reranker. Empty means the model's default instruction. For a
  /// cross-encoder it must be empty.
  std::string instruction;
  /// Default: the model's configured activation, as in sentence-transformers' CrossEncoder.
  std::optional<ScoreActivation> activation;
  /// Whether a pair over `max_tokens` is truncated, or is a TextError. Default: by `overflow`.
  std::optional<bool> truncate;
  Progress progress;  ///< Counts texts, on the calling thread.
};

struct RerankHit {
  std::size_t index = 0;  ///< Into the call's `texts`.
  float score = 0;
};

struct RerankResults {
  std::vector<float> scores;        ///< In the order of the texts.
  std::vector<RerankHit> hits;      ///< All texts, by descending logit. Ties keep their order.
  std::size_t token_count = 0;      ///< Of all query-text pairs.
  std::size_t truncated_count = 0;  ///< The number of pairs that exceeded `max_tokens`.
};

class RerankPipeline;

/// Scores the relevance of texts to a query, with a cross-encoder or with a decoder that answers
/// yes or no. Threads may share one.
class Reranker {
 public:
  /// Fetches and checks the model. An empty `options.model` means
  /// cross-encoder/ms-marco-MiniLM-L6-v2. Of `options.recipe`, only `max_tokens`, `overflow` and,
  /// for a decoder, `prompt_template` apply.
  explicit Reranker(const Options& options = {});

  /// Prepares the weights now, so that the first `rerank` is not slow.
  void prepare() const;

  /// Throws a TextError for an error in one text, and an InputError for one in the request.
  [[nodiscard]] RerankResults rerank(std::string_view query, std::span<const std::string> texts,
                                     const RerankRequest& request = {}) const;

  /// The model, its kind, limits and hardware, as a JSON object.
  [[nodiscard]] std::string describe() const;

  /// For forevec's own modules: the type is not in the installed headers.
  [[nodiscard]] const RerankPipeline& get_pipeline() const { return *pipeline_; }

 private:
  std::shared_ptr<const RerankPipeline> pipeline_;
};

}  // namespace forevec
