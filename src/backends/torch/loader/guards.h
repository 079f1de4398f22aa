#pragma once

#include <functional>
#include <memory>

#include "backends/torch/plugin.h"

// Wrappers that translate exceptions across the boundary between the host library and the plugin.
namespace forevec::libtorch {

// Runs host code that calls the plugin.
void call_plugin(const std::function<void()>& function);

// Runs host code that the plugin calls.
void call_host(const std::function<void()>& function);

// These wrap plugin objects for use by the host.
std::unique_ptr<Engine> wrap_exceptions(std::unique_ptr<Engine> engine);
std::unique_ptr<Trainer> wrap_exceptions(std::unique_ptr<Trainer> trainer);

// These wrap host objects for use by the plugin.
std::shared_ptr<const Weights> wrap_exceptions(std::shared_ptr<const Weights> weights);

template <class... Arguments>
std::function<void(Arguments...)> wrap_exceptions(std::function<void(Arguments...)> callback) {
  if (!callback) return {};
  return [callback](Arguments... arguments) { call_host([&] { callback(arguments...); }); };
}

}  // namespace forevec::libtorch
