#include "forevec/reranker.h"

#include <nanobind/stl/string.h>

#include <ranges>

#include "convert.h"
#include "rerank/rerank_pipeline.h"

namespace forevec::python {
namespace {

void construct_reranker(Reranker* self, const nb::kwargs& arguments) {
  KeywordArguments keywords(arguments);
  const Options options = keywords.pop_options();
  keywords.check_all_consumed();
  run_without_gil([&] { new (self) Reranker(options); });
}

RerankRequest read_request(const nb::kwargs& arguments) {
  KeywordArguments keywords(arguments);
  RerankRequest request{.progress = keywords.pop_progress(false)};
  add_rerank_options(keywords, request);
  keywords.check_all_consumed();
  return request;
}

nb::list rerank_texts(const Reranker& self, nb::handle query_object, const nb::list& text_list,
                      const nb::kwargs& arguments) {
  const RerankRequest request = read_request(arguments);
  std::string query;
  read_value(query_object, "query", query);
  const std::vector<std::string> texts = read_texts(text_list);
  const RerankResults results = run_without_gil([&] { return self.rerank(query, texts, request); });
  nb::list hits;
  for (const auto& [index, score] : results.hits) hits.append(nb::make_tuple(index, score));
  return hits;
}

nb::object score_pairs(const Reranker& self, const nb::list& query_list, const nb::list& text_list,
                       const nb::kwargs& arguments) {
  const RerankRequest request = read_request(arguments);
  const std::vector<std::string> queries = read_texts(query_list);
  const std::vector<std::string> texts = read_texts(text_list);
  std::vector<TextPair> pairs;
  for (const auto& [query, text] : std::views::zip(queries, texts)) pairs.push_back({query, text});
  RerankResults results =
      run_without_gil([&] { return self.get_pipeline().score_pairs(pairs, request); });
  return to_array(std::move(results.scores), {pairs.size()});
}

}  // namespace

void bind_reranker(nb::module_& module) {
  nb::class_<Reranker>(module, "Reranker")
      .def("__init__", construct_reranker)
      .def("rerank", rerank_texts)
      .def("score_pairs", score_pairs)
      .def("describe", &Reranker::describe);
}

}  // namespace forevec::python
