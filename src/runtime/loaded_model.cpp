#include "runtime/loaded_model.h"

#include <utility>

#include "backends/cpu/cpu_engine.h"
#include "base/fail.h"
#include "base/system.h"
#include "recipe/few_shot_examples.h"
#include "recipe/sentence_transformers.h"
#include "runtime/calibration.h"
#include "runtime/engine_thread.h"

namespace forevec {
namespace {

constexpr int max_thread_count = 1024;

int resolve_thread_count(const Options& options) {
  if (options.threads < 0 || options.threads > max_thread_count) {
    fail("{} threads are out of range: give 1 to {}, or 0 for all cores", options.threads,
         max_thread_count);
  }
  return options.threads > 0 ? options.threads : count_usable_cores();
}

// Special tokens may have ids beyond the embedding table, as Gemma 3's image token does, because
// user text never encodes to them.
void check_vocabulary(const Tokenizer& tokenizer, const ModelConfig& config,
                      const std::filesystem::path& directory) {
  for (Token token = config.vocab_size; std::cmp_less(token, tokenizer.size()); ++token) {
    if (tokenizer.is_special(token)) continue;
    fail(
        "{} has {} tokens, but the model has embeddings for only {}: they do not match. Use the "
        "tokenizer that the model was saved with",
        (directory / "tokenizer.json").string(), tokenizer.size(), config.vocab_size);
  }
}

std::vector<Token> encode_few_shot_examples(const Tokenizer& tokenizer, const ModelConfig& config) {
  if (config.is_bidirectional) return {};
  const std::string pattern = make_answer_template(config.max_position_embeddings);
  std::vector<Token> tokens(std::from_range, tokenizer.get_prefix_special_tokens());
  tokens.append_range(tokenizer.encode(pattern.substr(0, pattern.find(text_placeholder))));
  return tokens;
}

std::expected<ChatTemplate, std::string> read_chat_template(
    const std::filesystem::path& directory) try {
  return ChatTemplate(directory);
} catch (const InputError& error) {
  return std::unexpected(error.what());
}

}  // namespace

LoadedModel::LoadedModel(const Options& options)
    : thread_count(resolve_thread_count(options)),
      device(libtorch::find_device(options.device, options.precision)),
      precision(options.precision.value_or(libtorch::get_default_precision(device))),
      allows_f32_fallback(!options.precision && precision == Precision::int8),
      source(fetch_model_source(options)),
      name(source.requested.name.empty() ? options.model : source.requested.name),
      model(load_model(source.base.path, source.adapter, source.look_ahead_embeddings)),
      tokenizer(source.tokenizer),
      chat_template_(read_chat_template(source.tokenizer)) {
  check_vocabulary(tokenizer, model.config, source.tokenizer);
  if (source.saved_recipe) {
    recipe = *source.saved_recipe;
    try {
      validate_recipe(recipe, model.config);
    } catch (const InputError& error) {
      fail("{}: {}", (source.requested.path / "forevec.json").string(), error.what());
    }
  } else if (auto pretrained = find_pretrained_recipe(source.requested, model.config, tokenizer)) {
    recipe = std::move(pretrained->recipe);
    templates = std::move(pretrained->prompts);
  } else if (source.adapter && !options.recipe.method) {
    fail(
        "the adapter {} does not specify how to pool its vectors: pass the method that it was "
        "trained for, such as --method last, and its --template",
        name);
  } else {
    recipe = model.config.is_encoder ? make_encoder_recipe(source.tokenizer, model.config)
                                     : make_default_recipe(model.config);
  }
  const Progress progress = bind_to_calling_thread(options.progress);
  engine =
      device.uses_torch
          ? libtorch::make_engine(model, {device, precision, thread_count, {}, progress})
          : cpu::make_engine(
                model.config, model.weights,
                {precision, thread_count, get_calibration_tokens(tokenizer, model.config), progress,
                 allows_f32_fallback, encode_few_shot_examples(tokenizer, model.config)});
}

ChatTemplate LoadedModel::get_chat_template() const {
  if (!chat_template_) throw InputError(chat_template_.error());
  return *chat_template_;
}

std::string LoadedModel::get_digest() const {
  const std::scoped_lock lock(mutex_);
  if (digest_.empty()) digest_ = model.weights->compute_digest() + tokenizer.digest();
  return digest_;
}

}  // namespace forevec
