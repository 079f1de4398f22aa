#pragma once

#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "base/matrix.h"
#include "model/batch.h"

namespace forevec {

// Called between layers, and within a layer for a long text. It may throw to cancel the forward
// pass, or run a higher-priority batch on the same engine. This makes a long text preemptible
// without storing the keys of every layer.
using YieldCallback = std::function<void()>;

// Blocks until a submitted batch has run, and returns its results. Call it once, from any thread.
using PendingResults = std::function<std::vector<Matrix>()>;

struct TokenProbability {
  Token token = 0;
  float probability = 0;
};

// For each hidden state, its most probable next tokens, in descending order.
using TokenPredictions = std::vector<std::vector<TokenProbability>>;

// Runs the decoder on a backend, from token ids to vectors. Not thread-safe.
class Engine {
 public:
  virtual ~Engine() = default;

  // Prepares the weights of the first `depth` layers. `run` prepares any further layers on demand.
  virtual void prepare(int depth) = 0;

  // Returns one matrix per request, with one row per entry of its `pools`. Values may be infinite
  // or NaN.
  virtual std::vector<Matrix> run(const Batch& batch,
                                  const std::vector<BatchOutputRequest>& requests,
                                  const YieldCallback& on_yield) = 0;

  // Like `run`, but an asynchronous device returns before the batch has run, so that the host can
  // build the next one. The arguments need not outlive the call.
  virtual PendingResults submit(const Batch& batch, const std::vector<BatchOutputRequest>& requests,
                                const YieldCallback& on_yield) {
    return [results = run(batch, requests, on_yield)]() mutable { return std::move(results); };
  }

  // Applies the LM head to the final `hidden_states`, and returns `top_k` of the first
  // `token_count` tokens for each. The head may be padded beyond the tokenizer's last token.
  virtual TokenPredictions predict_tokens(const Matrix& hidden_states, int token_count,
                                          int top_k) = 0;

  // Returns the batch row count needed for full throughput. Larger batches are allowed.
  [[nodiscard]] virtual int get_token_budget() const = 0;

  // Returns the maximum `Batch::cacheable_prefix_length` that the prefix cache stores.
  [[nodiscard]] virtual int get_max_cached_tokens() const { return 0; }

  // Returns a human-readable description of the hardware in use.
  [[nodiscard]] virtual std::string describe_hardware() const = 0;
};

}  // namespace forevec
