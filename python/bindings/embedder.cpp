#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <ranges>
#include <set>

#include "convert.h"
#include "embed/readouts.h"
#include "embed/run.h"
#include "runtime/loaded_model.h"

namespace forevec::python {
namespace {

void construct_embedder(Embedder* self, const nb::kwargs& arguments) {
  KeywordArguments keywords(arguments);
  const Options options = keywords.pop_options();
  keywords.check_all_consumed();
  run_without_gil([&] { new (self) Embedder(options); });
}

Embedder with_recipe_overrides(const Embedder& self, const nb::kwargs& arguments) {
  KeywordArguments keywords(arguments);
  RecipeOptions overrides;
  add_recipe_options(keywords, overrides);
  keywords.check_all_consumed();
  return self.with(overrides);
}

Request pop_request(KeywordArguments& keywords) {
  Request request{.progress = keywords.pop_progress(false)};
  add_request_options(keywords, request);
  return request;
}

// Returns the names of the model's prompts, including the two roles if their templates differ.
std::vector<std::string> get_prompt_names(const Embedder& self) {
  const Pipeline& pipeline = self.pipeline();
  auto names = std::views::keys(pipeline.loaded_model().templates) | std::ranges::to<std::vector>();
  if (pipeline.recipe().queries != pipeline.recipe().documents) {
    names.insert(names.end(), {"query", "document"});
  }
  return names;
}

// Returns `vectors` and the number of truncated texts.
nb::tuple make_result(const Embedder& self, const nb::object& vectors,
                      std::size_t long_text_count) {
  const bool is_split = self.pipeline().recipe().overflow == Overflow::split;
  return nb::make_tuple(vectors, is_split ? 0 : long_text_count);
}

nb::tuple embed(const Embedder& self, const nb::list& text_list, const nb::kwargs& arguments) {
  KeywordArguments keywords(arguments);
  Request request = pop_request(keywords);
  keywords.pop_into("normalize_embeddings", request.unit_length);
  keywords.check_all_consumed();
  const std::vector<std::string> texts = read_texts(text_list);
  Embeddings result = run_without_gil([&] { return self.embed(texts, request); });
  const std::vector shape{result.texts, result.instructions, result.dimensions};
  return make_result(self, to_array(std::move(result.values), shape), result.long_texts);
}

nb::tuple compute_readouts(const Embedder& self, const nb::list& text_list,
                           const nb::kwargs& arguments) {
  const Pipeline pipeline = self.pipeline().without_instructed_readouts();
  KeywordArguments keywords(arguments);
  const Request request = pop_request(keywords);
  Readout readout = pipeline.recipe().readouts.front();
  keywords.pop_into("site", readout.site);
  keywords.pop_into("positions", readout.positions);
  keywords.check_all_consumed();
  const std::vector<std::string> texts = read_texts(text_list);

  const std::vector<Readout> layer_readouts =
      make_layer_readouts(pipeline.config(), {&readout.site, 1}, readout.positions);
  const std::size_t instruction_count = std::max<std::size_t>(1, request.instructions.size());
  const std::size_t width = pipeline.config().get_width(readout.site);
  std::vector<float> values(texts.size() * instruction_count * layer_readouts.size() * width);
  std::set<std::size_t> long_text_indices;
  run_without_gil([&] {
    run_texts(
        pipeline.with_recipe(replace_readouts(pipeline.recipe(), layer_readouts)), texts, request,
        [&](std::size_t text_index, std::size_t instruction_index, const TokenizedInput& input) {
          float* destination = &values[(text_index * instruction_count + instruction_index) *
                                       layer_readouts.size() * width];
          for (const auto& vector : input.average_pooled_vectors())
            destination = std::ranges::copy(vector, destination).out;
          if (!input.is_complete) long_text_indices.insert(text_index);
        });
  });
  const std::vector shape{texts.size(), instruction_count, layer_readouts.size(), width};
  return make_result(self, to_array(std::move(values), shape), long_text_indices.size());
}

}  // namespace

void bind_embedder(nb::module_& module) {
  // `fingerprint` and `describe` may read all the weights.
  const nb::call_guard<ReleasedGil> release_gil;
  nb::class_<Embedder>(module, "Embedder")
      .def("__init__", construct_embedder)
      .def("with_recipe", with_recipe_overrides)
      .def("embed", embed)
      .def("readouts", compute_readouts)
      .def("dimensions", &Embedder::dimensions)
      .def("method", [](const Embedder& self) { return self.pipeline().recipe().method; })
      .def("get_prompt_names", get_prompt_names)
      .def("fingerprint", &Embedder::fingerprint, release_gil)
      .def("describe", &Embedder::describe, release_gil);
}

}  // namespace forevec::python
