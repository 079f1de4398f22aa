#include "model/tensor_map.h"

#include <algorithm>
#include <array>
#include <string_view>

#include "base/fail.h"

namespace forevec {
namespace {

// Removes the wrapper modules that PEFT, LM heads and multimodal models add to a decoder's tensor
// names.
std::string strip_wrapper_prefixes(std::string_view name) {
  for (const std::string_view wrapper :
       {"base_model.model.", "model.", "language_model.", "model.", "bert.", "distilbert.",
        "mpnet.", "roberta.", "transformer."}) {
    if (name.starts_with(wrapper)) name.remove_prefix(wrapper.size());
  }
  std::string result(name);
  constexpr std::string_view base_layer_infix = ".base_layer";
  if (const auto offset = result.find(base_layer_infix); offset != std::string::npos) {
    result.erase(offset, base_layer_infix.size());
  }
  // BERT's first checkpoints have TensorFlow's names.
  if (result.ends_with("LayerNorm.gamma")) return result.substr(0, result.rfind('.')) + ".weight";
  if (result.ends_with("LayerNorm.beta")) return result.substr(0, result.rfind('.')) + ".bias";
  return result;
}

// Matches task heads, vision modules, and constant buffers that old Transformers versions saved.
bool is_ignored_tensor(std::string_view name) {
  constexpr std::array modules{"lm_head.",
                               "score.",
                               "classifier.",
                               "qa_outputs.",
                               "vision_tower.",
                               "multi_modal_projector.",
                               "v_head.",
                               "multiple_choice_head.",
                               "cls.",
                               "pooler.",
                               "pre_classifier.",
                               "vocab_transform.",
                               "vocab_layer_norm.",
                               "vocab_projector.",
                               "head.",
                               "decoder."};
  constexpr std::array constants{"rotary_emb.inv_freq", ".attn.bias", ".attn.masked_bias",
                                 "embeddings.position_ids", "embeddings.token_type_ids"};
  return std::ranges::any_of(modules, [&](auto prefix) { return name.starts_with(prefix); }) ||
         std::ranges::any_of(constants, [&](auto suffix) { return name.ends_with(suffix); });
}

}  // namespace

TensorMap::TensorMap(const std::filesystem::path& path) : files_(path) {
  for (const auto& [name, tensor] : files_.tensors())
    stored_names_.emplace(strip_wrapper_prefixes(name), name);
}

bool TensorMap::contains(const std::string& name) const {
  return stored_names_.contains(strip_wrapper_prefixes(name));
}

const Tensor& TensorMap::get(const std::string& name, const Shape& shape) const {
  const auto entry = stored_names_.find(strip_wrapper_prefixes(name));
  return files_.get(entry == stored_names_.end() ? name : entry->second, shape);
}

Tensor TensorMap::consume(const std::string& name, const Shape& shape) {
  const Tensor& tensor = get(name, shape);
  consumed_names_.insert(tensor.name);
  return tensor;
}

void TensorMap::check_all_consumed() const {
  for (const auto& [name, tensor] : files_.tensors()) {
    if (consumed_names_.contains(name) || is_ignored_tensor(strip_wrapper_prefixes(name))) continue;
    fail("{}: the tensor {:.200} is not part of the model that config.json describes",
         tensor.file->path().string(), name);
  }
  if (consumed_names_.empty()) fail("{} has no tensors for the decoder", files_.path().string());
}

}  // namespace forevec
