#pragma once

#include <memory>

#include "backends/torch/plugin.h"
#include "backends/torch/plugin/operations.h"

namespace forevec::libtorch {

std::unique_ptr<Trainer> make_torch_trainer(ModelContext context,
                                            std::shared_ptr<FrozenLinearKernels> frozen_kernels,
                                            TrainingConfig training_config);

}  // namespace forevec::libtorch
