#include "base/weight_formats.h"

#include <algorithm>

#include "base/fail.h"

namespace forevec {

void reject_unsupported_weight_formats(std::string_view model,
                                       const std::vector<std::string>& files) {
  const auto has_extension = [&](std::string_view extension) {
    return std::ranges::any_of(files, [&](const auto& file) { return file.ends_with(extension); });
  };
  if (has_extension(".gguf")) {
    fail(
        "{} has GGUF weights, which forevec does not read; use the original model in safetensors, "
        "which forevec quantizes itself",
        model);
  }
  if (!has_extension(".safetensors") &&
      (has_extension(".bin") || has_extension(".pt") || has_extension(".pth"))) {
    fail(
        "{} has only pickled weights, which can run code when read; load it with Transformers or "
        "PEFT and call save_pretrained(), which writes safetensors, or use a revision that has "
        "them, such as the hub's conversion at NAME@refs/pr/1",
        model);
  }
}

void require_weights_or_adapter(std::string_view model,
                                const std::function<bool(const char* file)>& has_file) {
  if ((has_file("model.safetensors") || has_file("model.safetensors.index.json")) &&
      (has_file("adapter_config.json") || has_file("adapter_model.safetensors"))) {
    fail(
        "{} is ambiguous: it has both a model's weights and a LoRA adapter, and no file says "
        "whether the weights already include the adapter. If they do, as torchtune's do, use a "
        "copy without the adapter_* files; otherwise move those files to a separate directory",
        model);
  }
}

}  // namespace forevec
