#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>

#include <ranges>

#include "classify/examples_file.h"
#include "classify/output.h"
#include "convert.h"

namespace forevec::python {
namespace {

// Zips the lists of keywords `first_name` and `second_name`, which have equal lengths.
template <class Pair>
std::vector<Pair> pop_pairs(KeywordArguments& keywords, const char* first_name,
                            const char* second_name) {
  std::vector<std::string> first_values;
  std::vector<std::string> second_values;
  keywords.pop_into(first_name, first_values);
  keywords.pop_into(second_name, second_values);
  std::vector<Pair> pairs;
  for (const auto& [first, second] : std::views::zip(first_values, second_values)) {
    pairs.push_back({first, second});
  }
  return pairs;
}

nb::list classify_texts(const Embedder& embedder, const nb::list& texts,
                        const nb::kwargs& arguments) {
  KeywordArguments keywords(arguments);
  const Progress progress = keywords.pop_progress(true);
  ClassifierOptions options{
      .labels = pop_pairs<Label>(keywords, "labels", "descriptions"),
      .examples = pop_pairs<LabeledText>(keywords, "example_texts", "example_labels")};
  InputTable table{.texts = read_texts(texts)};
  std::optional<std::string> examples_path;
  std::vector<std::string> outputs;
  add_classifier_options(keywords, options, outputs);
  keywords.pop_into("examples_path", examples_path);
  keywords.pop_into("ids", table.ids);
  keywords.check_all_consumed();

  const std::vector<Classification> results = run_without_gil([&] {
    for (const std::string& output : outputs) check_result_table(output, table);
    if (examples_path) options.examples = read_examples_file({*examples_path}, {}, outputs);
    std::vector<Classification> classifications =
        classify(embedder, table.texts, options, progress);
    const ResultColumnGroup columns{make_label_columns(classifications)};
    for (const std::string& output : outputs) write_result_table(output, table, {&columns, 1});
    return classifications;
  });
  nb::list rows;
  for (const auto& [label, confidence, best_label, second_label] : results) {
    rows.append(nb::make_tuple(label, confidence, best_label, second_label));
  }
  return rows;
}

}  // namespace

void bind_classify(nb::module_& module) { module.def("classify", classify_texts); }

}  // namespace forevec::python
