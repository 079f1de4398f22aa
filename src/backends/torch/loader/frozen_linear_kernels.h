#pragma once

#include <memory>

#include "backends/cpu/cpu_engine.h"
#include "backends/torch/plugin.h"
#include "model/model.h"

namespace forevec::libtorch {

// Packs the first `depth` layers. The forward direction uses the same packed layers as the CPU
// backend.
std::shared_ptr<FrozenLinearKernels> make_frozen_linear_kernels(const Model& model, int depth,
                                                                cpu::Settings settings);

}  // namespace forevec::libtorch
