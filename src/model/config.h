#pragma once

#include "base/json.h"
#include "model/model_config.h"
#include "model/tensor_names.h"

namespace forevec {

struct Architecture {
  ModelConfig model_config;
  TensorNames tensor_names;
};

// Parses a Transformers config.json. Throws if forevec cannot run the model as it was trained.
Architecture read_architecture(const Json& config);

// Like `read_architecture`, but ignores the quantization settings, which a QLoRA adapter's
// config.json has.
Architecture read_unquantized_architecture(const Json& config);

// These throw if a config.json, or the name of a model class, needs code outside Transformers.
void require_no_remote_code(const Json& config);
void require_transformers_class(const Json& name);

}  // namespace forevec
