#pragma once

#include <functional>
#include <vector>

#include "base/matrix.h"
#include "embed/pipeline.h"
#include "runtime/tokenized_input.h"

namespace forevec {

struct LayerTrace {
  std::vector<Matrix> attention;  // A heads x positions matrix per traced position.
  Matrix values;                  // All positions.
  Matrix attention_output;        // Traced positions only.
};

// Activations recorded in one forward pass. The traced positions are a suffix of the sequence.
struct Trace {
  std::vector<Matrix> states;  // Per pooling request and layer: one row per pooled position.

  // The following are empty if no position is traced.
  std::vector<LayerTrace> layers;
  Matrix residual;  // Traced positions after the last layer, before the final norm.
  Matrix hidden;    // Traced positions after the final norm.
};

// Fills the pooling requests of `sequence` and traces its last `traced_position_count` positions.
using Tracer = std::function<Trace(Sequence& sequence, int traced_position_count)>;

// The tracer runs on the CPU at the pipeline's precision and must not outlive `pipeline`.
Tracer make_tracer(const Pipeline& pipeline, const Progress& progress);

}  // namespace forevec
