#include "forevec/cluster.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <utility>

#include "cluster/output.h"
#include "cluster_columns.h"
#include "convert.h"

namespace forevec::python {
namespace {

// The tuples follow the order of the fields of Python's classes.
nb::tuple to_tuple(const Group& group) {
  nb::list subclusters;
  for (const auto& [name, words, size, examples, cohesion] : group.subclusters) {
    subclusters.append(nb::make_tuple(name, words, size, examples, cohesion));
  }
  return nb::make_tuple(group.name, group.words, group.size, group.examples, group.cohesion,
                        group.is_mixed, group.is_non_answer, group.is_new, group.earlier_size,
                        group.merged_into, subclusters);
}

nb::tuple to_tuple(const Grouping& grouping) {
  nb::list groups;
  for (const Group& group : grouping.groups) groups.append(to_tuple(group));
  nb::list answers;
  for (const std::vector<AnswerWord>& words : grouping.answers) {
    nb::list pairs;
    for (const auto& [word, probability] : words) pairs.append(nb::make_tuple(word, probability));
    answers.append(pairs);
  }
  return nb::make_tuple(grouping.instruction, groups, grouping.clusters, grouping.subclusters,
                        grouping.confidences, grouping.second_clusters, answers,
                        grouping.earlier_row_count);
}

nb::list cluster_texts(const Embedder& embedder, const nb::list& texts,
                       const nb::kwargs& arguments) {
  KeywordArguments keywords(arguments);
  ClusterOptions options{.request = {.progress = keywords.pop_progress(true)}};
  InputTable table = pop_input_table(texts, keywords);
  ColumnOptions columns;
  ClusterOutputs outputs;
  std::string title;
  add_cluster_options(keywords, options, outputs, columns);
  add_cluster_output_options(keywords, options, outputs);
  keywords.pop_into("title", title);
  keywords.check_all_consumed();

  ClusterInput input;
  const std::vector<Grouping> groupings = run_without_gil([&] {
    check_cluster_outputs(outputs, columns);
    input = make_cluster_input(title, std::move(table), columns);
    check_output_limits(outputs, input);
    options.map = outputs.has_report();
    try {
      std::vector<Grouping> results = cluster(embedder, input.table.texts, options);
      write_cluster_outputs(outputs, input, results);
      return results;
    } catch (const TextError& error) {
      throw TextError(input.row_indices[error.index()], error.what());
    }
  });
  nb::list result;
  for (const Grouping& grouping : groupings) {
    result.append(nb::make_tuple(to_tuple(restore_filtered_rows(grouping, input, texts.size())),
                                 list_breakdown_rows(grouping, input)));
  }
  return result;
}

}  // namespace

void bind_cluster(nb::module_& module) { module.def("cluster", cluster_texts); }

}  // namespace forevec::python
