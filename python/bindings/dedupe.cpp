#include <cmath>

#include "convert.h"
#include "dedupe/output.h"

namespace forevec::python {
namespace {

nb::tuple dedupe_texts(const Embedder& embedder, const nb::list& texts,
                       const nb::kwargs& arguments) {
  KeywordArguments keywords(arguments);
  const Progress progress = keywords.pop_progress(true);
  DedupeOptions options;
  InputTable table{.texts = read_texts(texts)};
  std::vector<std::string> outputs;
  bool includes_duplicates = false;
  add_dedupe_options(keywords, options, outputs, includes_duplicates);
  keywords.pop_into("ids", table.ids);
  keywords.check_all_consumed();

  const DedupeResult result = run_without_gil([&] {
    for (const std::string& output : outputs) check_result_table(output, table);
    DedupeResult deduplication = dedupe(embedder, table.texts, options, progress);
    for (const std::string& output : outputs) {
      write_deduplicated_table(output, table, deduplication, includes_duplicates);
    }
    return deduplication;
  });
  nb::list originals;
  nb::list similarities;
  for (const std::optional<Duplicate>& duplicate : result.duplicates) {
    originals.append(duplicate ? static_cast<std::int64_t>(duplicate->original_index) : -1);
    similarities.append(duplicate ? duplicate->similarity : std::nan(""));
  }
  return nb::make_tuple(originals, similarities, result.threshold);
}

}  // namespace

void bind_dedupe(nb::module_& module) {
  module.attr("default_dedupe_model") = default_dedupe_model;
  module.def("dedupe", dedupe_texts);
}

}  // namespace forevec::python
