// Tasks that rank documents for queries.

#include <algorithm>
#include <array>
#include <memory>
#include <utility>

#include "base/fail.h"
#include "datasets/bm25.h"
#include "datasets/collection.h"
#include "eval/ranking.h"
#include "eval/task_readers.h"
#include "math/vectors.h"

namespace forevec {
namespace {

using Kind = Collection::Kind;

struct TaskFormat {
  const char* name;
  std::vector<std::string> metrics;  // The primary metric is first.
};

const TaskFormat& get_task_format(Kind kind) {
  static const std::array<TaskFormat, 4> formats{{
      {"retrieval", {"ndcg@10", "recall@10", "recall@100", "mrr", "map"}},
      {"reranking", {"map", "ndcg@10", "mrr"}},
      {"followir", {"p_mrr", "map", "ndcg@5"}},
      {"infosearch", {"wise", "sicr", "p_mrr", "ndcg@10"}},
  }};
  return formats.at(static_cast<std::size_t>(kind));
}

// Returns the relevant documents that remain relevant under the changed instruction or, if
// `stays_relevant` is false, those that do not.
std::vector<int> get_relevant_documents(const Query& query, bool stays_relevant) {
  std::vector<int> documents;
  for (const auto& [document, gain] : query.qrels) {
    if (query.changed_qrels.contains(document) == stays_relevant) documents.push_back(document);
  }
  return documents;
}

// Per-query values of each metric.
using MetricValues = std::map<std::string, std::vector<double>>;

void add_query_metrics(const Query& query, const std::vector<Ranking>& rankings,
                       MetricValues& values) {
  const Ranking& original = rankings[0];
  values["ndcg@5"].push_back(original.compute_ndcg(query.qrels, 5));
  values["ndcg@10"].push_back(original.compute_ndcg(query.qrels, 10));
  values["recall@10"].push_back(original.compute_recall(query.qrels, 10));
  values["recall@100"].push_back(original.compute_recall(query.qrels, 100));
  values["mrr"].push_back(original.compute_reciprocal_rank(query.qrels));
  values["map"].push_back(original.compute_average_precision(query.qrels));
  if (rankings.size() == 1) return;

  MetricValues document_values;
  for (const int demoted_document : get_relevant_documents(query, false)) {
    document_values["p_mrr"].push_back(
        compute_p_mrr(original.get_rank_and_score(demoted_document).rank,
                      rankings[1].get_rank_and_score(demoted_document).rank));
  }
  if (rankings.size() == 3) {
    for (const int gold_document : get_relevant_documents(query, true)) {
      const RankAndScore baseline = original.get_rank_and_score(gold_document);
      const RankAndScore instructed = rankings[1].get_rank_and_score(gold_document);
      const RankAndScore reversed = rankings[2].get_rank_and_score(gold_document);
      document_values["wise"].push_back(
          compute_wise(baseline.rank, instructed.rank, reversed.rank, query.qrels.size()));
      document_values["sicr"].push_back(complies_strictly(baseline, instructed, reversed) ? 1 : 0);
    }
  }
  for (const auto& [metric, metric_values] : document_values)
    values[metric].push_back(compute_mean(metric_values));
}

// Scores the documents for a query under one of its instructions.
using SearchFunction = std::function<std::vector<Hit>(std::size_t query, std::size_t instruction)>;

Scores score_collection(const Collection& collection, const SearchFunction& search) {
  MetricValues values;
  for (std::size_t query_index = 0; query_index < collection.queries.size(); ++query_index) {
    std::vector<Ranking> rankings;
    while (rankings.size() < collection.queries[query_index].instructions.size()) {
      rankings.emplace_back(search(query_index, rankings.size()));
    }
    add_query_metrics(collection.queries[query_index], rankings, values);
  }
  const std::vector<std::string>& metrics = get_task_format(collection.kind).metrics;
  Scores scores{metrics[0], bootstrap_mean(values.at(metrics[0]))};
  for (const std::string& metric : std::span(metrics).subspan(1)) {
    scores.secondary.emplace_back(metric, compute_mean(values.at(metric)));
  }
  return scores;
}

// Documents that match no query word are omitted, unless they are candidates, which score 0.
Scores score_keywords(const Collection& collection) {
  Bm25 bm25;
  for (const int document : collection.search_pool) {
    bm25.add_document(document, collection.documents[document].text);
  }
  return score_collection(collection, [&](std::size_t query_index, std::size_t instruction_index) {
    const Query& query = collection.queries[query_index];
    std::vector<Hit> hits =
        bm25.search(query.text + " " + query.instructions[instruction_index], query.candidates);
    if (!query.candidates) return hits;
    std::map<int, double> scores;
    for (const Hit& hit : hits) scores[hit.document_index] = hit.score;
    hits.clear();
    for (const int document : *query.candidates) hits.push_back({document, scores[document]});
    return hits;
  });
}

void require_metric_support(const Collection& collection, const std::string& name) {
  const auto has_documents = [&](bool stays_relevant) {
    return std::ranges::any_of(collection.queries, [&](const Query& query) {
      return !get_relevant_documents(query, stays_relevant).empty();
    });
  };
  if (collection.kind >= Kind::followir && !has_documents(false)) {
    fail("{} has no document that the changed instruction makes irrelevant, as p-MRR needs", name);
  }
  if (collection.kind == Kind::infosearch && !has_documents(true)) {
    fail("{} has no document that stays relevant under the instruction, as WISE needs", name);
  }
}

// Compares `query` with its relevant documents and a sample of the others.
void add_comparison(Task& task, int query, const Qrels& qrels, const std::vector<int>& documents,
                    const std::vector<int>& rows, Random& random) {
  constexpr std::size_t max_positives = 20;
  constexpr std::size_t max_negatives = 300;
  std::vector<int> positives;
  std::vector<int> negatives;
  for (std::size_t index = 0; index < documents.size(); ++index) {
    (qrels.contains(documents[index]) ? positives : negatives).push_back(rows[index]);
  }
  task.add_comparison(query, random.sample(std::move(positives), max_positives),
                      random.sample(std::move(negatives), max_negatives));
}

Scorer make_retrieval_scorer(Task& task, Collection source_collection, const TaskOptions& options) {
  source_collection.queries = select_tuning_split(std::move(source_collection.queries), options);
  const auto collection = std::make_shared<const Collection>(std::move(source_collection));
  require_metric_support(*collection, describe_sample(task.path.string(), options));
  task.kind = get_task_format(collection->kind).name;
  task.score_keywords = [collection] { return score_keywords(*collection); };

  // Rows of one query's inputs in the embedding matrix.
  struct QueryRows {
    std::vector<int> instruction_rows;
    std::vector<int> candidate_rows;
  };
  std::vector<QueryRows> rows;
  std::vector<int> pool_rows;
  const auto add_documents = [&](const std::vector<int>& document_indices,
                                 const std::string& instruction) {
    std::vector<int> document_rows;
    for (const int document_index : document_indices) {
      const Document& document = collection->documents[document_index];
      document_rows.push_back(
          task.add_input({document.text, instruction, Role::document}, document.source_location));
    }
    return document_rows;
  };
  Random random;
  for (const Query& query : collection->queries) {
    QueryRows& query_rows = rows.emplace_back();
    for (const std::string& instruction : query.instructions) {
      const std::string& query_instruction =
          instruction.empty() ? query.shared_instruction : instruction;
      query_rows.instruction_rows.push_back(
          task.add_input({query.text, query_instruction, Role::query}, query.source_location));
    }
    if (query.candidates) {
      query_rows.candidate_rows = add_documents(*query.candidates, query.shared_instruction);
    } else if (pool_rows.empty()) {
      pool_rows = add_documents(collection->search_pool, "");
    }
    if (options.tuning_split != Split::fitting) continue;
    for (std::size_t index = 0;
         index < std::min<std::size_t>(2, query_rows.instruction_rows.size()); ++index) {
      add_comparison(task, query_rows.instruction_rows[index],
                     index == 0 ? query.qrels : query.changed_qrels,
                     query.candidates ? *query.candidates : collection->search_pool,
                     query.candidates ? query_rows.candidate_rows : pool_rows, random);
    }
  }

  return [=](const Matrix& vectors) {
    return score_collection(*collection, [&](std::size_t query_index,
                                             std::size_t instruction_index) {
      const auto& candidates = collection->queries[query_index].candidates;
      const std::vector<int>& documents = candidates ? *candidates : collection->search_pool;
      const std::vector<int>& document_rows =
          candidates ? rows[query_index].candidate_rows : pool_rows;
      const auto query_vector = vectors.row(rows[query_index].instruction_rows[instruction_index]);
      std::vector<Hit> hits;
      for (std::size_t index = 0; index < documents.size(); ++index) {
        hits.push_back({documents[index], dot(query_vector, vectors.row(document_rows[index]))});
      }
      return hits;
    });
  };
}

}  // namespace

Scorer read_reranking(Task& task, Records& records, const TaskOptions& options) {
  return make_retrieval_scorer(task, read_collection(task, records, options), options);
}

Scorer read_retrieval(Task& task, const TaskOptions& options) {
  return make_retrieval_scorer(task, read_collection(task, options), options);
}

}  // namespace forevec
