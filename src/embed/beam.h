#pragma once

#include <functional>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "embed/pipeline.h"

namespace forevec {

// A partial answer.
struct Hypothesis {
  std::vector<Token> tokens;
  double probability = 1;
};

// The state of a beam search for the answers to one prompt.
struct Beam {
  std::vector<Token> prompt;
  std::vector<Hypothesis> hypotheses{1};
  std::map<std::string, double> answers;  // Completed answers and their probabilities.
};

// Returns the `top_k` most probable next tokens for each row of the final `hidden_states`.
TokenPredictions predict_tokens(const Pipeline& pipeline, const Matrix& hidden_states, int top_k);

// Returns the `top_k` most probable next tokens for each hypothesis of each beam, in order.
// Repeated calls find the prompts in the prefix cache. `inputs` run in the same pass, and
// `check_cancellation` may throw to cancel.
TokenPredictions predict_next_tokens(const Pipeline& pipeline, std::span<const Beam> beams,
                                     int top_k, const std::function<void()>& check_cancellation,
                                     std::span<TokenizedInput> inputs = {});

}  // namespace forevec
