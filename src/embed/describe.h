#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string>

#include "embed/pipeline.h"

namespace forevec {

// Includes the reason for a fallback to the CPU, if there was one.
std::string describe_hardware(const Pipeline& pipeline);

// Returns the object that `Pipeline::describe` serializes.
nlohmann::ordered_json describe_pipeline(const Pipeline& pipeline);

}  // namespace forevec
