#pragma once

#include <memory>
#include <vector>

#include "forevec/types.h"
#include "model/engine.h"
#include "model/model_config.h"
#include "model/weights.h"

namespace forevec::cpu {

struct Settings {
  Precision precision = Precision::f32;
  int thread_count = 1;
  std::vector<Token> calibration_tokens;  // About 500 tokens of fixed text. Required for int8.
  Progress progress;
  // With int8, run layers in f32 where the fidelity threshold requires it.
  bool allows_f32_fallback = false;
  // The built-in few-shot examples. Only their keys and values may be stored in the disk cache.
  std::vector<Token> few_shot_tokens;
};

// The fastest precision that is accurate on this CPU.
Precision get_default_precision();

// The engine throws InputError, with the sizes, if the layers to prepare do not fit in memory.
std::unique_ptr<Engine> make_engine(ModelConfig config, std::shared_ptr<const Weights> weights,
                                    Settings settings);

}  // namespace forevec::cpu
