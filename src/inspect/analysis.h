#pragma once

#include <span>
#include <string>
#include <vector>

#include "embed/pipeline.h"
#include "inspect/attribution.h"
#include "inspect/inspect.h"
#include "inspect/tracer.h"

namespace forevec {

// The traces and attributions of one input.
struct InputAnalysis {
  TokenizedInput tokenized_input;
  int traced_position_count = 0;  // Anchor plus look-ahead tokens; 0 if no readout uses them.
  std::vector<Token> gold_tokens;
  float constant_term = 0;  // See LinearDecomposition.

  // One entry per sequence of `tokenized_input`:
  std::vector<Trace> traces;
  std::vector<Attributions> attributions;
  std::vector<Matrix> gold_states;
};

struct ModelAnalysis {
  Pipeline pipeline;
  std::vector<InputAnalysis> input_analyses;
  float similarity = 0;  // With a single input, its self-similarity.

  // Top tokens per input, sequence and traced position. Empty if the model cannot predict tokens.
  TokenPredictions predictions;
};

// `analyses` holds the embedder's analysis, then its base model's, if any. `base_error` is the
// reason that the base model failed, if it did.
std::string format_report(std::span<const InspectionInput> inputs,
                          std::span<const ModelAnalysis> analyses, const std::string& base_error);

}  // namespace forevec
