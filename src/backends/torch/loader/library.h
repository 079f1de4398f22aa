#pragma once

#include "backends/torch/plugin.h"

namespace forevec::libtorch {

// The plugin is loaded by the first successful call and never unloaded.
const Plugin& get_plugin();

}  // namespace forevec::libtorch
