#pragma once

#include <expected>
#include <memory>
#include <mutex>
#include <string>

#include "backends/torch/loader/loader.h"
#include "forevec/embedder.h"
#include "model/engine.h"
#include "model/model.h"
#include "recipe/methods.h"
#include "recipe/source.h"
#include "tokenizer/chat_template.h"
#include "tokenizer/tokenizer.h"

namespace forevec {

// The state shared by all recipes of one model. Every member except `engine` is thread-safe.
class LoadedModel {
 public:
  explicit LoadedModel(const Options& options);

  // The template is loaded with the tokenizer, since its file may change later. Few recipes use it,
  // so a load error is thrown only by this call.
  [[nodiscard]] ChatTemplate get_chat_template() const;

  // Computed on first use, since it may read all of the weights.
  [[nodiscard]] std::string get_digest() const;

  int thread_count;
  libtorch::Device device;
  Precision precision;
  bool allows_f32_fallback;  // True if `precision` is int8 by default rather than by request.
  ModelSource source;
  std::string name;
  Model model;
  Tokenizer tokenizer;
  Recipe recipe;  // The model's saved or pretrained recipe, or else the default.
  NamedTemplates templates;
  std::unique_ptr<Engine> engine;

 private:
  std::expected<ChatTemplate, std::string> chat_template_;
  mutable std::mutex mutex_;
  mutable std::string digest_;
};

}  // namespace forevec
