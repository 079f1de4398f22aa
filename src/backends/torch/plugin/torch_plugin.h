#pragma once

#include "backends/torch/plugin.h"

namespace forevec::libtorch {

// Returns null if the loaded PyTorch version differs from the one that the plugin was built
// against.
const Plugin* get_torch_plugin();

}  // namespace forevec::libtorch
