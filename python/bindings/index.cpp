#include "forevec/index.h"

#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "convert.h"
#include "forevec/reranker.h"
#include "search/names.h"

namespace forevec::python {
namespace {

void construct_index(Index* self, const nb::kwargs& arguments) {
  KeywordArguments keywords(arguments);
  std::filesystem::path path;
  keywords.pop_into("path", path);
  std::string instruction_model;
  keywords.pop_into("instruction_model", instruction_model);
  const Options options = keywords.pop_options();
  keywords.check_all_consumed();
  run_without_gil([&] { new (self) Index(path, options, instruction_model); });
}

IndexRequest pop_index_request(KeywordArguments& keywords) {
  IndexRequest request{.progress = keywords.pop_progress(true)};
  add_index_request_options(keywords, request);
  return request;
}

// Tuple order matches the fields of the Python classes.
nb::tuple to_tuple(const IndexSummary& summary) {
  nb::list sources;
  for (const SourceChanges& changes : summary.sources) {
    sources.append(nb::make_tuple(changes.source, changes.moved_from, changes.added,
                                  changes.changed, changes.unchanged, changes.removed));
  }
  return nb::make_tuple(summary.added, summary.changed, summary.unchanged, summary.removed,
                        summary.empty, summary.embedded_passages, sources, summary.requires_force);
}

nb::tuple add_rows(const Index& self, const nb::list& text_list, const nb::list& ids,
                   const nb::list& columns, const nb::kwargs& arguments) {
  KeywordArguments keywords(arguments);
  const IndexRequest request = pop_index_request(keywords);
  std::string source;
  keywords.pop_into("source", source);
  std::optional<DocumentFormat> format;
  keywords.pop_into("document_format", format);
  keywords.check_all_consumed();
  std::vector<IndexRow> rows;
  for (std::string& text : read_texts(text_list)) {
    IndexRow row{.text = std::move(text), .source = source, .format = format};
    read_value(ids[rows.size()], "an id", row.id);
    read_value(columns[rows.size()], "columns", row.columns);
    rows.push_back(std::move(row));
  }
  return to_tuple(run_without_gil([&] { return self.add(rows, request); }));
}

nb::tuple add_files(const Index& self, const nb::kwargs& arguments) {
  KeywordArguments keywords(arguments);
  const IndexRequest request = pop_index_request(keywords);
  IndexFiles files;
  add_index_file_options(keywords, files);
  keywords.pop_into("source", files.pipe_source);
  keywords.check_all_consumed();
  return to_tuple(run_without_gil([&] { return self.add_files(files, request); }));
}

std::int64_t remove_rows(const Index& self, const nb::kwargs& arguments) {
  KeywordArguments keywords(arguments);
  std::vector<std::string> ids;
  std::optional<std::string> source;
  keywords.pop_into("ids", ids);
  bool dry_run = false;
  keywords.pop_into("source", source);
  keywords.pop_into("dry_run", dry_run);
  return run_without_gil([&] { return self.remove(ids, source, dry_run); });
}

std::int64_t remove_source(const Index& self, nb::handle value, bool dry_run) {
  std::string source;
  read_value(value, "source", source);
  return run_without_gil([&] { return self.remove_source(source, dry_run); });
}

// The caller's keywords keep the reranker alive.
SearchRequest pop_search_request(KeywordArguments& keywords) {
  SearchRequest request{.progress = keywords.pop_progress(false)};
  if (keywords.is_mapping("where")) keywords.pop_into("where", request.where);
  add_search_options(keywords, request);
  if (const nb::object reranker = keywords.pop("reranker"); !reranker.is_none()) {
    request.reranker = nb::cast<const Reranker*>(reranker);
  }
  keywords.check_all_consumed();
  return request;
}

nb::tuple to_tuple(const SearchResults& results) {
  nb::list hits;
  for (const SearchHit& hit : results.hits) {
    const auto get_document_field = [&](const auto& value) {
      return hit.start_line > 0 ? std::optional(value) : std::nullopt;
    };
    hits.append(nb::make_tuple(to_python_string(hit.id), to_python_string(hit.source), hit.score,
                               hit.text, hit.passage, hit.columns, hit.relevance,
                               get_document_field(hit.heading), get_document_field(hit.start_line),
                               get_document_field(hit.end_line)));
  }
  return nb::make_tuple(hits, results.reranked);
}

nb::tuple search_index(const Index& self, const nb::kwargs& arguments) {
  KeywordArguments keywords(arguments);
  const SearchRequest request = pop_search_request(keywords);
  return to_tuple(run_without_gil([&] { return self.search(request); }));
}

nb::list search_batch(const Index& self, const nb::list& query_list, const nb::kwargs& arguments) {
  KeywordArguments keywords(arguments);
  const SearchRequest request = pop_search_request(keywords);
  const std::vector<std::string> queries = read_texts(query_list);
  const auto batch = run_without_gil([&] { return self.search_batch(queries, request); });
  nb::list tuples;
  for (const SearchResults& results : batch) tuples.append(to_tuple(results));
  return tuples;
}

void export_parquet(const Index& self, const nb::kwargs& arguments) {
  KeywordArguments keywords(arguments);
  std::filesystem::path output;
  keywords.pop_into("output", output);
  const Progress progress = keywords.pop_progress(true);
  run_without_gil([&] { self.export_parquet(output, progress); });
}

}  // namespace

void bind_index(nb::module_& module) {
  nb::class_<Index>(module, "Index")
      .def("__init__", construct_index)
      .def("add", add_rows)
      .def("add_files", add_files)
      .def("remove", remove_rows)
      .def("remove_source", remove_source)
      .def("search", search_index)
      .def("search_batch", search_batch)
      .def("export_parquet", export_parquet)
      .def("describe", &Index::describe, nb::call_guard<ReleasedGil>());
}

}  // namespace forevec::python
