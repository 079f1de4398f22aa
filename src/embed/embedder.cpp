#include "forevec/embedder.h"

#include <algorithm>
#include <utility>

#include "base/fail.h"
#include "embed/answer_words.h"
#include "embed/pipeline.h"
#include "embed/run.h"
#include "recipe/sentence_transformers.h"
#include "runtime/engine_thread.h"

namespace forevec {

Embedder::Embedder(const Options& options) : pipeline_(std::make_shared<Pipeline>(options)) {
  if (pipeline_->recipe().method == reranker_method) {
    fail(
        "{} is a reranker, which scores pairs of texts: use it with `forevec rerank`, or choose "
        "--method mean to embed with it anyway",
        pipeline_->name());
  }
}

// The second parameter keeps `Embedder({})` unambiguous.
Embedder::Embedder(std::shared_ptr<const Pipeline> pipeline, std::nullptr_t)
    : pipeline_(std::move(pipeline)) {}

Embedder Embedder::from_pipeline(std::shared_ptr<const Pipeline> pipeline) {
  return {std::move(pipeline), nullptr};
}

void Embedder::prepare(const Request& request) const {
  check_answer_count(*pipeline_, request);
  const bool needs_lm_head = std::ranges::any_of(
      pipeline_->validate_instructions(request), [&](const std::string& instruction) {
        return reads_distribution(pipeline_->get_recipe(instruction)->readouts);
      });
  run_on_engine_thread([&] {
    Engine& engine = pipeline_->engine();
    if (!needs_lm_head) return engine.prepare(pipeline_->get_required_depth());
    // An engine prepares the LM head in the first pass that uses it.
    const Batch warmup_batch{.tokens = {0}, .segments = {{.row_count = 1}}};
    engine.run(warmup_batch, {{Site::distribution, {pipeline_->config().layer_count() - 1}, {{0}}}},
               {});
  });
}

Embeddings Embedder::embed(std::span<const std::string> texts, const Request& request) const {
  Embeddings result{texts.size(), std::max<std::size_t>(request.instructions.size(), 1),
                    static_cast<std::size_t>(dimensions())};
  result.values.reserve(result.texts * result.instructions * result.dimensions);
  result.tokens.reserve(result.texts * result.instructions);
  std::optional<std::size_t> last_long_text_index;
  const auto append_vector = [&](std::size_t text_index, const TokenizedInput& input) {
    const std::vector<float> vector = input.postprocess(request.unit_length);
    result.values.insert(result.values.end(), vector.begin(), vector.end());
    result.tokens.push_back(input.count_tokens());
    if (!input.is_complete && std::exchange(last_long_text_index, text_index) != text_index)
      ++result.long_texts;
  };
  if (request.answer_count == 0) {
    run_texts(*pipeline_, texts, request,
              [&](std::size_t text_index, std::size_t, const TokenizedInput& input) {
                append_vector(text_index, input);
              });
  } else {
    run_texts_with_answers(
        *pipeline_, texts, request,
        [&](std::size_t text_index, const TokenizedInput& input, std::vector<AnswerWord> words) {
          append_vector(text_index, input);
          result.answers.push_back(std::move(words));
        });
  }
  return result;
}

Embedder Embedder::with(const RecipeOptions& overrides) const {
  Embedder result = *this;
  result.pipeline_ = std::make_shared<Pipeline>(pipeline_->with_overrides(overrides));
  return result;
}

int Embedder::dimensions() const { return pipeline_->dimensions(); }
std::string Embedder::fingerprint() const { return pipeline_->compute_fingerprint(); }
std::string Embedder::describe() const { return pipeline_->describe(); }

}  // namespace forevec
