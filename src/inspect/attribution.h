#pragma once

#include <map>
#include <span>
#include <utility>
#include <vector>

#include "base/matrix.h"
#include "embed/pipeline.h"
#include "inspect/terms.h"
#include "inspect/tracer.h"

namespace forevec {

// One prompt's contribution to a similarity. sum(`positions`) = sum(`tokens`) + `residual`.
struct Attributions {
  std::vector<float> positions;  // By pooled position.
  std::vector<float> tokens;     // By source token.
  float residual = 0;            // The part not attributed to attention.

  // Per-head breakdown of `tokens`: a heads x tokens matrix for each (readout, layer).
  std::map<std::pair<int, int>, Matrix> head_attributions;
};

// True if `readout` pools only the anchor (the last prompt token) or look-ahead tokens.
bool reads_final_positions(const Readout& readout);

// Attributes `terms` to the tokens of each sequence. A readout of the final positions is traced
// back through one attention step; any other is attributed to its pooled positions.
std::vector<Attributions> compute_attributions(const Pipeline& pipeline,
                                               const TokenizedInput& tokenized_input,
                                               std::span<const Trace> traces,
                                               std::span<const LinearTerm> terms);

}  // namespace forevec
