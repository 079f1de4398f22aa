#include "embed/beam.h"

#include <algorithm>
#include <array>
#include <utility>

#include "embed/run.h"
#include "runtime/engine_thread.h"

namespace forevec {

TokenPredictions predict_tokens(const Pipeline& pipeline, const Matrix& hidden_states, int top_k) {
  const int token_count =
      std::min(pipeline.config().vocab_size, static_cast<int>(pipeline.tokenizer().size()));
  TokenPredictions predictions;
  run_on_engine_thread([&] {
    predictions =
        pipeline.engine().predict_tokens(hidden_states, token_count, std::min(top_k, token_count));
  });
  return predictions;
}

TokenPredictions predict_next_tokens(const Pipeline& pipeline, std::span<const Beam> beams,
                                     int top_k, const std::function<void()>& check_cancellation,
                                     std::span<TokenizedInput> inputs) {
  const std::array last_layer{pipeline.config().layer_count() - 1};
  TokenizedInput beam_input;
  std::vector<std::vector<Token>> prefixes;
  for (const Beam& beam : beams) {
    // The last token is pooled, and so cannot be cached.
    prefixes.emplace_back(beam.prompt.begin(), beam.prompt.end() - 1);
    for (const Hypothesis& hypothesis : beam.hypotheses) {
      std::vector<Token> tokens = beam.prompt;
      tokens.append_range(hypothesis.tokens);
      const PoolingRequest last_token_request{
          Site::hidden, last_layer, {static_cast<int>(tokens.size()) - 1}};
      beam_input.sequences.push_back({std::move(tokens), {last_token_request}});
    }
  }
  if (beam_input.sequences.empty()) return {};
  std::ranges::sort(prefixes);  // Match the order of `sort_by_tokens`.

  std::vector<TokenizedInput> all_inputs(inputs.size());
  std::ranges::swap_ranges(inputs, all_inputs);
  all_inputs.push_back(std::move(beam_input));
  run_inputs(pipeline, all_inputs, [&](double) { check_cancellation(); }, prefixes);
  std::ranges::swap_ranges(inputs, all_inputs);

  Matrix hidden_states{.column_count = pipeline.config().hidden_size};
  for (const Sequence& sequence : all_inputs.back().sequences) {
    hidden_states.values.append_range(sequence.pooling_requests.front().pooled_vector);
    ++hidden_states.row_count;
  }
  return predict_tokens(pipeline, hidden_states, top_k);
}

}  // namespace forevec
