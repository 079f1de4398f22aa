#include <nanobind/stl/string.h>

#include <utility>

#include "convert.h"

namespace forevec::python {
namespace {

// Returns the vectors and, for each vector, a list of (word, probability) tuples.
nb::tuple embed_with_answers(const Embedder& embedder, const nb::list& text_list,
                             const nb::kwargs& arguments) {
  KeywordArguments keywords(arguments);
  Request request{.progress = keywords.pop_progress(false)};
  add_request_options(keywords, request);
  keywords.pop_into("answers", request.answer_count);
  keywords.check_all_consumed();
  if (request.answer_count < 1) throw InputError("answers must be at least 1");
  const std::vector<std::string> texts = read_texts(text_list);
  Embeddings result = run_without_gil([&] { return embedder.embed(texts, request); });

  nb::list answers;
  for (const std::vector<AnswerWord>& words : result.answers) {
    nb::list pairs;
    for (const auto& [word, probability] : words) pairs.append(nb::make_tuple(word, probability));
    answers.append(pairs);
  }
  return nb::make_tuple(
      to_array(std::move(result.values), {result.texts, result.instructions, result.dimensions}),
      answers);
}

}  // namespace

void bind_answers(nb::module_& module) { module.def("embed_with_answers", embed_with_answers); }

}  // namespace forevec::python
