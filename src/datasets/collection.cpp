#include "datasets/collection.h"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>
#include <set>
#include <utility>

#include "base/fail.h"
#include "math/random.h"

namespace forevec {
namespace {

namespace fs = std::filesystem;
using Kind = Collection::Kind;

const std::vector<std::string> title_and_text{"title", "text"};

std::map<std::string, Record> index_by_id(Records records,
                                          std::vector<std::string> required_columns,
                                          const std::vector<std::string>& optional_columns) {
  const std::string column =
      records.has_column_named("id") && !records.has_column_named("_id") ? "id" : "_id";
  required_columns.push_back(column);
  std::map<std::string, Record> records_by_id;
  for (Record& record : records.read(required_columns, optional_columns)) {
    const std::string id = record.get_required_text(column);
    if (!records_by_id.contains(id)) {
      records_by_id.emplace(id, std::move(record));
    } else if (records_by_id.at(id).join_columns(title_and_text) !=
               record.join_columns(title_and_text)) {
      fail("{} has the id \"{:.80}\" of another text ({})", record.source_location, id,
           records_by_id.at(id).source_location);
    }
  }
  return records_by_id;
}

class CollectionReader {
 public:
  CollectionReader(Task& task, const TaskOptions& options) : task_(task), options_(options) {}

  Collection read() && {
    if (fs::is_directory(task_.path / "qrels_og")) {
      const bool has_reversed_qrels = fs::is_directory(task_.path / "qrels_reversed");
      collection_.kind = has_reversed_qrels ? Kind::infosearch : Kind::followir;
    }
    read_documents();
    read_queries();
    if (has_instructions()) {
      read_qrels("qrels_og", &Query::qrels);
      read_qrels("qrels_changed", &Query::changed_qrels);
    } else {
      read_qrels("qrels", &Query::qrels);
    }
    read_candidates();
    report_missing_documents();
    return std::move(collection_);
  }

 private:
  [[nodiscard]] bool has_instructions() const { return collection_.kind >= Kind::followir; }

  [[nodiscard]] TableFiles find_table_files(const std::string& name) const {
    return find_table(task_.path, name, options_);
  }

  void read_documents() {
    for (const auto& [id, record] :
         index_by_id({find_table_files("corpus"), options_}, {"text"}, {"title"})) {
      document_indices_[id] = static_cast<int>(collection_.documents.size());
      collection_.documents.push_back(
          {record.join_columns(title_and_text), record.source_location});
    }
  }

  void read_queries() {
    const TableFiles files = find_table_files("queries");
    if (files.empty()) fail("{} has a corpus, but no table of queries", task_.path.string());
    if (has_instructions()) instruction_columns_ = {"instruction_og", "instruction_changed"};
    if (collection_.kind == Kind::infosearch) {
      instruction_columns_.emplace_back("instruction_reversed");
    }
    std::vector<std::string> required_columns = instruction_columns_;
    required_columns.emplace_back("text");
    query_records_ = index_by_id({files, options_}, required_columns, {"title", "facet"});
  }

  std::string get_facet_instruction(const std::string& facet) {
    const auto aspect = std::ranges::find(options_.aspects, facet, &Aspect::name);
    if (aspect == options_.aspects.end()) return fmt::format("What is the {} of the text?", facet);
    task_.aspects.insert(facet);
    return aspect->instruction;
  }

  // Queries without judgments are excluded.
  Query& get_judged_query(const Record& qrel) {
    const std::string id = qrel.get_required_text("query-id");
    if (queries_.contains(id)) return queries_.at(id);
    if (!query_records_.contains(id)) {
      fail("{} names the query \"{:.80}\", which is not among the queries", qrel.source_location,
           id);
    }
    const Record& record = query_records_.at(id);
    Query query{record.join_columns(title_and_text), record.source_location};
    if (query.text.empty()) fail("{} is a judged query without a text", record.source_location);
    for (const auto& column : instruction_columns_)
      query.instructions.push_back(record.get_text(column));
    if (query.instructions.empty()) query.instructions.emplace_back();
    if (const std::string facet = record.get_text("facet"); !facet.empty() && !has_instructions()) {
      query.shared_instruction = get_facet_instruction(facet);
      query.candidates.emplace();
    }
    return queries_[id] = std::move(query);
  }

  // If `may_be_missing`, an unknown id gets an index beyond the corpus and is never retrieved.
  int get_document_index(const Record& record, std::string_view column, bool may_be_missing) {
    const std::string id = record.get_required_text(column);
    const int document_index =
        document_indices_.try_emplace(id, static_cast<int>(document_indices_.size())).first->second;
    if (document_index >= std::ssize(collection_.documents) && !may_be_missing) {
      fail("{} names the document \"{:.80}\", which is not in the corpus", record.source_location,
           id);
    }
    return document_index;
  }

  void read_qrels(const std::string& directory, Qrels Query::* qrels) {
    const fs::path path = task_.path / directory;
    const TableFiles files = find_table(path, options_.split, options_);
    if (files.empty()) {
      fail("there are no judgements in {}.tsv; add them, or name another --split",
           (path / options_.split).string());
    }
    bool has_relevant_document = false;
    Records records(files, options_, "query-id");
    for (const Record& record : records.read({"query-id", "corpus-id", "score"})) {
      Query& query = get_judged_query(record);
      // The corpus of an instruction dataset holds only retrieved documents, so judged ones may be
      // missing.
      const int document_index = get_document_index(record, "corpus-id", has_instructions());
      if (query.candidates) query.candidates->push_back(document_index);
      if (const double relevance = record.get_number("score"); relevance > 0) {
        (query.*qrels)[document_index] = relevance;
        has_relevant_document =
            has_relevant_document || document_index < std::ssize(collection_.documents);
      }
    }
    if (!has_relevant_document && qrels == &Query::qrels) {
      fail("{} has no judgement above 0 of a document in the corpus", records.name());
    }
  }

  void read_candidates() {
    const TableFiles files = find_table_files("top_ranked");
    if (!files.empty()) {
      for (auto& [id, query] : queries_) query.candidates.emplace();
      for (const Record& record : Records(files, options_, "qid").read({"qid", "pid"})) {
        const auto query = queries_.find(record.get_required_text("qid"));
        if (query == queries_.end()) continue;
        query->second.candidates->push_back(get_document_index(record, "pid", false));
      }
    }
    for (auto& [id, query] : queries_) {
      if (query.candidates) {
        if (query.candidates->empty()) {
          fail("{} has no candidate for the query \"{:.80}\"", files.front().name(), id);
        }
        const std::set<int> unique_candidates(query.candidates->begin(), query.candidates->end());
        query.candidates->assign(unique_candidates.begin(), unique_candidates.end());
        if (!has_instructions()) collection_.kind = Kind::reranking;
      }
      collection_.queries.push_back(std::move(query));
    }
  }

  void report_missing_documents() {
    const std::size_t missing_count = document_indices_.size() - collection_.documents.size();
    if (missing_count == 0) return;
    task_.notes.push_back(fmt::format(
        "the corpus lacks {} of the judged documents, which are never retrieved", missing_count));
  }

  Task& task_;
  const TaskOptions& options_;
  Collection collection_;
  std::map<std::string, int> document_indices_;  // Keyed by document id.
  std::vector<std::string> instruction_columns_;
  std::map<std::string, Record> query_records_;
  std::map<std::string, Query> queries_;
};

// Samples `limit` queries. If they have no candidate lists, also reduces the corpus to their
// relevant documents and random distractors.
Collection sample_collection(Task& task, Collection collection, std::size_t limit) {
  constexpr std::size_t distractors_per_query = 10;
  Random random;
  collection.queries = random.sample(std::move(collection.queries), limit);
  std::vector<int>& search_pool = collection.search_pool;
  search_pool.resize(collection.documents.size());
  std::ranges::iota(search_pool, 0);
  const auto has_candidates = [](const Query& query) { return query.candidates.has_value(); };
  if (limit >= search_pool.size() || std::ranges::any_of(collection.queries, has_candidates)) {
    return collection;
  }

  Qrels all_qrels;
  for (const Query& query : collection.queries) {
    all_qrels.insert(query.qrels.begin(), query.qrels.end());
  }
  std::vector<int> relevant_documents;
  std::vector<int> distractors;
  for (const int document : search_pool)
    (all_qrels.contains(document) ? relevant_documents : distractors).push_back(document);
  search_pool = random.sample(std::move(distractors), distractors_per_query * limit);
  search_pool.insert(search_pool.end(), relevant_documents.begin(), relevant_documents.end());
  if (search_pool.size() < collection.documents.size()) {
    task.notes.push_back(fmt::format("--limit keeps {} of {} documents, which raises the scores",
                                     search_pool.size(), collection.documents.size()));
  }
  return collection;
}

}  // namespace

Collection read_collection(Task& task, const TaskOptions& options) {
  return sample_collection(task, CollectionReader(task, options).read(), options.limit);
}

// Positives get the lower indices, so that they lose ties.
Collection read_collection(Task& task, Records& records, const TaskOptions& options) {
  Collection collection{.kind = Kind::reranking};
  std::size_t skipped_count = 0;
  for (const Record& record : records.read({"query", "positive", "negative"})) {
    std::vector<std::string> texts = record.get_texts("positive");
    const std::vector<std::string> negatives = record.get_texts("negative");
    const std::size_t positive_count = texts.size();
    if (positive_count == 0 || negatives.empty()) {
      ++skipped_count;
      continue;
    }
    texts.insert(texts.end(), negatives.begin(), negatives.end());
    Query query{record.get_required_text("query"), record.source_location, "", {""}};
    query.candidates.emplace();
    for (std::string& text : texts) {
      const int document_index = static_cast<int>(collection.documents.size());
      if (query.qrels.size() < positive_count) query.qrels[document_index] = 1;
      query.candidates->push_back(document_index);
      collection.documents.push_back({std::move(text), record.source_location});
    }
    collection.queries.push_back(std::move(query));
  }
  if (collection.queries.empty()) {
    fail("{} has no query with both a positive and a negative", records.name());
  }
  task.report_skipped_rows(skipped_count, "without a positive or a negative");
  return sample_collection(task, std::move(collection), options.limit);
}

}  // namespace forevec
