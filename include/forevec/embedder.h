#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "forevec/error.h"
#include "forevec/types.h"

namespace forevec {

/// Overrides for the model's default recipe, in command-line syntax.
struct RecipeOptions {
  std::optional<std::string> method;
  /// A template name, or a string containing `{text}`.
  std::optional<std::string> prompt_template;
  std::optional<std::string> site;
  std::optional<std::string> positions;
  std::optional<std::string> layers;    ///< Zero-based: "20-27", "26,27,29-31" or "all".
  std::optional<std::string> overflow;  ///< Such as "split", "cut" or "error".
  std::optional<int> max_tokens;
  std::optional<int> dimensions;
};

struct Options {
  /// A Hugging Face id (optionally `name@revision`), a model directory or a saved embedder. Empty
  /// selects the default model.
  std::string model;
  RecipeOptions recipe;
  std::optional<Precision> precision;
  std::string device = "auto";
  int threads = 0;      ///< 0 uses all cores available to the process.
  bool update = false;  ///< Check the hub for a newer commit than the cached one.

  /// Reports downloads and, during the first call that needs them, the preparation of weights. It
  /// runs on the calling thread, and must not call an Embedder.
  Progress progress;
};

/// Selects the recipe's templates for a text. `unspecified` selects the default prompt of a
/// sentence-transformers model, which may be empty, and the document templates of any other model.
enum class Role : std::uint8_t { document, query, unspecified };

struct Request {
  /// Each instruction gives one vector per text. An empty list or an empty instruction selects the
  /// recipe's default instruction.
  std::vector<std::string> instructions;
  Role role = Role::document;
  Progress progress;        ///< Reports the number of embedded texts, on the calling thread.
  bool unit_length = true;  ///< False skips the final L2 normalization.
  int answer_count = 0;     ///< The maximum number of words per vector in `Embeddings::answers`.
};

/// A complete word with which the model may start its answer to the instruction.
struct AnswerWord {
  std::string word;
  float probability = 0;
};

/// Unit vectors with shape (texts, instructions, dimensions). An empty text gives a zero vector.
struct Embeddings {
  std::size_t texts = 0;
  std::size_t instructions = 0;
  std::size_t dimensions = 0;
  std::vector<float> values;
  std::vector<int> tokens;     ///< The prompt token count of each vector; 0 for an empty text.
  std::size_t long_texts = 0;  ///< The number of texts split or truncated under any instruction.

  /// Empty unless `Request::answer_count` is set; else one list for each vector, in the order of
  /// `tokens`, with the most probable word first.
  std::vector<std::vector<AnswerWord>> answers;

  [[nodiscard]] std::span<const float> vector(std::size_t text_index,
                                              std::size_t instruction_index = 0) const {
    return std::span(values).subspan((text_index * instructions + instruction_index) * dimensions,
                                     dimensions);
  }
};

/// An error in the input text at `index()`.
class TextError : public InputError {
 public:
  TextError(std::size_t index, const std::string& message) : InputError(message), index_(index) {}
  [[nodiscard]] std::size_t index() const { return index_; }

 private:
  std::size_t index_;
};

class Pipeline;

/// Computes embeddings of texts. Thread-safe.
class Embedder {
 public:
  /// Downloads and validates the model. Its weights are prepared by the first call that needs them.
  explicit Embedder(const Options& options = {});

  /// Validates `request` and prepares the weights, so that the first `embed` call is not slow.
  void prepare(const Request& request = {}) const;

  /// Throws TextError for an invalid text, and InputError for an invalid request.
  [[nodiscard]] Embeddings embed(std::span<const std::string> texts,
                                 const Request& request = {}) const;

  /// Returns an embedder that shares this loaded model and applies `overrides` to its recipe.
  [[nodiscard]] Embedder with(const RecipeOptions& overrides) const;

  [[nodiscard]] int dimensions() const;

  /// Equal for two embedders only if their vectors are comparable.
  [[nodiscard]] std::string fingerprint() const;

  /// The model, recipe, fingerprint and hardware in use, as a JSON object.
  [[nodiscard]] std::string describe() const;

  /// Internal use only: the type is not defined in the installed headers.
  [[nodiscard]] const Pipeline& pipeline() const { return *pipeline_; }

  /// Also for forevec's own modules.
  static Embedder from_pipeline(std::shared_ptr<const Pipeline> pipeline);

 private:
  Embedder(std::shared_ptr<const Pipeline> pipeline, std::nullptr_t);

  std::shared_ptr<const Pipeline> pipeline_;
};

}  // namespace forevec
