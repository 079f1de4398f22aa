#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

namespace forevec {

// Throws if `files` has GGUF weights, or only pickled weights. Call it for a model that lacks the
// expected safetensors file.
void reject_unsupported_weight_formats(std::string_view model,
                                       const std::vector<std::string>& files);

// Throws if a directory or repository has both weights and an adapter, since the adapter might be
// applied twice.
void require_weights_or_adapter(std::string_view model,
                                const std::function<bool(const char* file)>& has_file);

}  // namespace forevec
