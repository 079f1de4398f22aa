#include "train/modules.h"

#include <fmt/format.h>

#include <algorithm>
#include <optional>
#include <string>

#include "model/projections.h"

namespace forevec::training {
namespace {

using libtorch::LayerComponent;

std::string format_module_name(const TensorNames& tensor_names, int layer,
                               const std::string& module) {
  return fmt::format("{}.{}.{}", tensor_names.layers, layer, module);
}

std::vector<TargetModule> get_projections(const Architecture& architecture, int layer) {
  const LayerModules& modules = architecture.tensor_names.layer;
  std::vector<TargetModule> targets;
  const auto add_target = [&](LayerComponent part, const LinearModule& module) {
    const std::string name = format_module_name(architecture.tensor_names, layer, module.name);
    if (targets.empty() || targets.back().module.name != name) targets.push_back({{name, layer}});
    targets.back().module.components.push_back(part);
    targets.back().output_size =
        get_projection_shape(architecture.model_config, modules, part).module_row_count;
  };
  visit_linears(skip_absent(add_target), modules);
  return targets;
}

TargetModule get_value_projection(const Architecture& architecture, int layer) {
  const std::vector<TargetModule> projections = get_projections(architecture, layer);
  TargetModule target = *std::ranges::find(
      projections, LayerComponent::value,
      [](const TargetModule& projection) { return projection.module.components.back(); });
  target.module.components = {LayerComponent::value};
  target.first_row = target.output_size - architecture.model_config.get_width(Site::value);
  return target;
}

void add_norms(const TensorNames& tensor_names, int layer, std::vector<TargetModule>& targets) {
  const auto add_target = [&](LayerComponent part, const std::optional<std::string>& module) {
    if (module)
      targets.push_back({{format_module_name(tensor_names, layer, *module), layer, {part}}});
  };
  const LayerModules modules = tensor_names.get_layer_modules(layer);
  visit_norms(add_target, modules);
}

}  // namespace

std::vector<TargetModule> select_target_modules(const Architecture& architecture,
                                                const Readout& readout, const Settings& settings) {
  std::vector<TargetModule> targets;
  if (settings.is_values_only) {
    for (const int layer : readout.layers) {
      targets.push_back(get_value_projection(architecture, layer));
    }
    return targets;
  }

  const int last_layer = readout.layers.back();
  for (int layer = 0; layer <= last_layer; ++layer) {
    for (const TargetModule& target : get_projections(architecture, layer))
      targets.push_back(target);
    if (!settings.lora) add_norms(architecture.tensor_names, layer, targets);
  }
  if (!settings.lora && architecture.model_config.has_final_norm && readout.site == Site::hidden &&
      last_layer == architecture.model_config.layer_count() - 1) {
    targets.push_back({{architecture.tensor_names.final_norm, 0, {LayerComponent::final_norm}}});
  }
  return targets;
}

}  // namespace forevec::training
