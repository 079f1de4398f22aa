#pragma once

#include <memory>

#include "backends/torch/plugin/operations.h"
#include "model/engine.h"

namespace forevec::libtorch {

std::unique_ptr<Engine> make_torch_engine(ModelContext context, bool use_fused_kernels,
                                          Progress progress);

}  // namespace forevec::libtorch
