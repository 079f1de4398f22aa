#pragma once

#include <optional>

#include "embed/pipeline.h"

namespace forevec {

// For a trained or tuned embedder, returns its prompts and readouts on the base model, without
// learned or fitted parameters; otherwise nullopt. `options` are those used to load `pipeline`.
// Throws if the base model cannot be loaded.
std::optional<Pipeline> load_base_pipeline(const Pipeline& pipeline, Options options);

}  // namespace forevec
