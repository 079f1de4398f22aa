#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "model/classification_head.h"
#include "model/model_config.h"
#include "model/weights.h"

namespace forevec {

// Reads only config.json, so that an unsupported model is rejected before its weights are
// downloaded.
ModelConfig read_model_config(const std::filesystem::path& directory);

struct Model {
  ModelConfig config;
  std::shared_ptr<const Weights> weights;
  std::function<ClassificationHead()> read_classification_head;  // Needs `label_count` > 0.
};

// Opens a Transformers model directory and validates every tensor's presence and shape without
// reading its values. `adapter_directory` holds a PEFT LoRA adapter, which is merged as the weights
// are read. `look_ahead_embeddings` are the input embeddings of additional tokens; the digest
// excludes them.
Model load_model(const std::filesystem::path& directory,
                 const std::optional<std::filesystem::path>& adapter_directory = std::nullopt,
                 Matrix look_ahead_embeddings = {});

// The base model of a PEFT adapter: a Hugging Face id or a path. Empty if unspecified.
struct AdapterBase {
  std::string name;
  std::string revision;
};

// Reads only the adapter's JSON files, and rejects an adapter that cannot be merged or was trained
// on a model with remote code.
AdapterBase read_adapter_base(const std::filesystem::path& adapter_directory);

}  // namespace forevec
