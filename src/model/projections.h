#pragma once

#include "model/model_config.h"
#include "model/tensor_names.h"

namespace forevec {

// A projection's rows within its module's matrix, which may hold several fused projections.
struct ProjectionShape {
  int input_count = 0;
  int output_count = 0;
  int first_row = 0;
  int module_row_count = 0;
};

inline ProjectionShape get_projection_shape(const ModelConfig& config, const LayerModules& modules,
                                            LayerPart part) {
  const auto count_outputs = [&](LayerPart counted) {
    if (counted == LayerPart::query) return config.get_width(Site::attention);
    if (counted == LayerPart::key || counted == LayerPart::value)
      return config.get_width(Site::value);
    return counted == LayerPart::gate || counted == LayerPart::up ? config.mlp_size
                                                                  : config.hidden_size;
  };
  ProjectionShape shape{.input_count = config.hidden_size, .output_count = count_outputs(part)};
  if (part == LayerPart::output) shape.input_count = config.get_width(Site::attention);
  if (part == LayerPart::down) shape.input_count = config.mlp_size;
  visit_linears(skip_absent([&](LayerPart other, const LinearModule& module) {
                  if (module.name != get_linear(modules, part).name) return;
                  if (other == part) shape.first_row = shape.module_row_count;
                  shape.module_row_count += count_outputs(other);
                }),
                modules);
  return shape;
}

}  // namespace forevec
