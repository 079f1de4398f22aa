#include "search/searcher.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <ranges>
#include <utility>

#include "base/fail.h"
#include "ffi/utf8.h"
#include "search/passages.h"
#include "search/path_filter.h"
#include "search/ranking.h"
#include "search/reranking.h"
#include "search/scores.h"

namespace forevec::search {
namespace {

constexpr int default_candidate_count = 50;
constexpr int default_reranker_candidate_count = 20;

// A table's row of up to this many passages fits a cross-encoder's window, so it is reranked in
// full.
constexpr std::size_t max_passages_per_reranked_row = 3;

void check_options(const SearchRequest& request) {
  if (request.like_source && !request.like) fail("--source needs --like");
  if (request.like && !request.query_instruction.empty()) {
    fail("--query-instruction needs a query: with --like, give -i");
  }
  if (request.like && request.reranker != nullptr) fail("--reranker needs a query, not --like");
  if (request.k < 1 || request.candidates.value_or(1) < 1) {
    fail("-k and --candidates must be at least 1");
  }
  if (request.min_score && !(std::abs(*request.min_score) <= 1)) {
    fail("--min-score must be from -1 to 1, not {}: it applies to each hit's relevance",
         *request.min_score);
  }
  if (request.mode != SearchMode::keyword) return;
  if (!request.instruction.empty() || !request.query_instruction.empty()) {
    fail("keywords ignore an instruction: leave it out, or choose the mode dense or hybrid");
  }
  if (request.min_score && request.reranker == nullptr) {
    fail("--min-score needs --reranker in keyword mode: BM25 is not comparable between queries");
  }
}

bool is_from_encoder(Database& database, const Aspect& aspect) {
  return aspect.model == ModelRole::base && read_settings(database)->needs_instruction_model;
}

using CandidateLists = std::vector<std::vector<RerankCandidate>>;  // One list for each query.

// The first stage of a search, on one state of the index. It runs no model.
class Retrieval {
 public:
  Retrieval(Database& database, SearchCache& cache, const SearchRequest& request,
            const Aspect& aspect, SearchMode mode, std::size_t top_k)
      : database_(database),
        request_(request),
        mode_(mode),
        transaction_(database, Transaction::Kind::read),
        revision_(read_revision(database)),
        blocks_(database, aspect.id, aspect.dimensions),
        ranking_{{filter_rows(database, cache.columns, revision_, request)},
                 top_k,
                 request.passages ? Granularity::passage : Granularity::row,
                 is_from_encoder(database, aspect),
                 cache.thread_count} {
    filter_paths(database, request.paths, ranking_.filter.mask);
    if (request.like) {
      ranking_.filter.excluded_row_id = find_row(database, *request.like, request.like_source);
      example_row_ = read_row(database, ranking_.filter.excluded_row_id);
      if (example_row_.slots.empty()) fail("the row {:?} has no text to compare", *request.like);
    }
    if (mode != SearchMode::dense) keywords_ = cache.keywords.get_index(database, revision_);
    if (mode != SearchMode::keyword) {
      // An encoder is trained for the plain cosine, so centering only lowers its quality.
      vectors_ = cache.vectors.get(blocks_, revision_, !ranking_.has_encoder_vectors);
    }
    if (keywords_ && vectors_ && keywords_->get_row_ids().size() != vectors_->row_ids().size()) {
      database.throw_corruption_error();
    }
    // An aspect's vector blocks have the same indices as the keyword blocks.
    if (!vectors_) block_indices_.append_range(blocks_.list_digests() | std::views::keys);
  }

  [[nodiscard]] const StoredRow& get_example() const { return example_row_; }

  // `query_vectors` is empty in keyword mode and with `like`.
  CandidateLists retrieve(std::span<const std::string> queries,
                          std::vector<std::vector<float>> query_vectors) {
    if (vectors_ && request_.like) query_vectors = {compute_example_vector()};
    std::vector<std::vector<float>> directions;
    for (const std::vector<float>& vector : query_vectors) {
      directions.push_back(compute_direction(vectors_->centroid(), vector));
    }
    std::vector<std::vector<Candidate>> rankings(queries.size());
    if (mode_ == SearchMode::dense) {
      rankings = DenseRanker(blocks_, *vectors_, ranking_).rank_batch(directions);
    }

    CandidateLists lists(queries.size());
    for (std::size_t query = 0; query < queries.size(); ++query) {
      if (request_.progress && queries.size() > 1) {
        request_.progress("Searching", query, queries.size());
      }
      stored_rows_.clear();
      if (keywords_) {
        rankings[query] = rank_with_keywords(request_.like ? example_row_.row.text : queries[query],
                                             vectors_ ? &directions[query] : nullptr);
      }
      for (const Candidate& candidate : rankings[query]) {
        lists[query].push_back(make_hit(candidate, vectors_ ? &query_vectors[query] : nullptr));
      }
    }
    return lists;
  }

 private:
  [[nodiscard]] std::vector<float> compute_example_vector() const {
    std::vector<std::vector<float>> vectors;
    for (const std::int64_t slot : example_row_.slots) {
      vectors.push_back(vectors_->read_vector(blocks_, slot));
    }
    return compute_mean_vector(vectors);
  }

  const StoredRow& get_row(std::int64_t row_id) {
    if (!stored_rows_.contains(row_id)) stored_rows_.emplace(row_id, read_row(database_, row_id));
    return stored_rows_.at(row_id);
  }

  // The index in `LoadedVectors` and `KeywordIndex` of each of the row's passages.
  [[nodiscard]] std::vector<std::size_t> get_indices(const StoredRow& stored_row) const {
    const std::span<const std::int64_t> block_indices =
        vectors_ ? vectors_->get_block_indices() : std::span(block_indices_);
    const std::size_t index_count =
        (vectors_ ? vectors_->row_ids() : keywords_->get_row_ids()).size();
    std::vector<std::size_t> indices;
    for (const std::int64_t slot : stored_row.slots) {
      const auto block = std::ranges::lower_bound(block_indices, slot / slots_per_block);
      indices.push_back((block - block_indices.begin()) * slots_per_block + slot % slots_per_block);
      if (indices.back() >= index_count) database_.throw_corruption_error();
    }
    return indices;
  }

  // `query_direction` is null in keyword mode.
  std::vector<Candidate> rank_with_keywords(const std::string& query,
                                            const std::vector<float>* query_direction) {
    const QueryTerms terms = extract_query_terms(query);
    std::vector<float> cosines;
    std::vector<Candidate> ranking;
    if (query_direction == nullptr) {
      ranking = rank_by_keywords(*keywords_, terms, ranking_);
    } else {
      cosines = vectors_->compute_cosines(*query_direction, ranking_.filter);
      ranking = DenseRanker(blocks_, *vectors_, ranking_)
                    .rank_hybrid(*query_direction, cosines, *keywords_, terms);
    }
    if (request_.passages) return ranking;

    // The keyword score was that of the full row, so its best passage has yet to be chosen.
    for (Candidate& candidate : ranking) {
      const std::vector<std::size_t> indices = get_indices(get_row(candidate.row_id));
      if (indices.size() <= 1) continue;
      std::vector<double> scores = keywords_->compute_local_scores(terms, indices);
      if (query_direction != nullptr) {
        std::vector<double> row_cosines;
        for (const std::size_t index : indices) row_cosines.push_back(cosines[index]);
        scores = fuse_scores(row_cosines, scores);
      }
      candidate.index = indices[std::ranges::max_element(scores) - scores.begin()];
    }
    return ranking;
  }

  RerankCandidate make_hit(const Candidate& candidate, const std::vector<float>* query_vector) {
    const StoredRow& stored_row = get_row(candidate.row_id);
    const std::vector<std::size_t> indices = get_indices(stored_row);
    const std::size_t passage_index = std::ranges::find(indices, candidate.index) - indices.begin();
    if (passage_index == indices.size()) database_.throw_corruption_error();
    const auto& [bytes, heading, start_line, end_line] = stored_row.passages[passage_index];
    SearchHit hit{.id = stored_row.row.id,
                  .source = stored_row.row.source,
                  .score = candidate.score,
                  .text = stored_row.get_passage(passage_index),
                  .passage = static_cast<int>(passage_index),
                  .columns = stored_row.row.columns,
                  .heading = heading,
                  .start_line = start_line,
                  .end_line = end_line};
    if (query_vector != nullptr) {
      hit.relevance = compute_cosine(
          *query_vector, vectors_->read_vector(blocks_, stored_row.slots[passage_index]));
    }
    const bool reranks_full_row = request_.reranker != nullptr && !request_.passages &&
                                  start_line == 0 &&
                                  indices.size() <= max_passages_per_reranked_row;
    return {std::move(hit), reranks_full_row ? stored_row.row.text
                                             : stored_row.get_text_with_heading(passage_index)};
  }

  Database& database_;
  const SearchRequest& request_;
  SearchMode mode_;
  Transaction transaction_;
  std::string revision_;
  BlockStore blocks_;
  RankingRequest ranking_;
  StoredRow example_row_;  // The row selected by `like`.
  std::shared_ptr<const KeywordIndex> keywords_;
  std::shared_ptr<const LoadedVectors> vectors_;
  std::vector<std::int64_t> block_indices_;        // Set only if `vectors_` is null.
  std::map<std::int64_t, StoredRow> stored_rows_;  // Those of the current query's hits.
};

std::vector<std::vector<float>> embed_queries(const Pipeline& pipeline, std::string instruction,
                                              const SearchRequest& request,
                                              std::span<const std::string> queries) {
  std::vector<std::string> texts(queries.begin(), queries.end());
  if (!request.query_instruction.empty() && pipeline.recipe().queries.instructed.empty()) {
    for (std::string& text : texts) text += " " + request.query_instruction;  // As FollowIR does.
  } else if (!request.query_instruction.empty()) {
    instruction = request.query_instruction;
  }
  Request embedding{{instruction}, Role::query};
  if (queries.size() > 1) embedding.progress = request.progress;
  std::vector<std::vector<float>> vectors;
  for (auto& text_vectors : embed_texts(pipeline, texts, embedding)) {
    vectors.push_back(std::move(text_vectors[0]));
  }
  return vectors;
}

// A second stage or a threshold needs more than `k` hits to choose from.
int choose_candidate_count(const SearchRequest& request, bool is_aspect_indexed) {
  if (request.reranker == nullptr && is_aspect_indexed && !request.min_score) return request.k;
  return std::max(request.k, request.candidates.value_or(request.reranker != nullptr
                                                             ? default_reranker_candidate_count
                                                             : default_candidate_count));
}

// Returns the aspect of `instruction` if every row has its vectors.
std::optional<Aspect> find_complete_aspect(Database& database, const std::string& instruction) {
  const std::optional<Aspect> aspect = find_aspect(database, instruction);
  return aspect && aspect->last_unembedded_row_id == 0 ? aspect : std::nullopt;
}

}  // namespace

int count_candidates(Database& database, const SearchRequest& request) {
  if (!read_settings(database)) return 0;
  return choose_candidate_count(request,
                                find_complete_aspect(database, request.instruction).has_value());
}

void check_queries(const SearchRequest& request, std::span<const std::string> queries) {
  for (std::size_t query_number = 1; const std::string& query : queries) {
    require_utf8(query, queries.size() == 1 ? "the query" : fmt::format("query {}", query_number));
    const bool is_blank = split_evenly(query, 1).empty();
    if (is_blank && queries.size() > 1)
      fail("query {} of {} is blank", query_number, queries.size());
    if (is_blank && !request.like)
      fail("there is no query: give a text, or --like with a row's id");
    if (!is_blank && request.like) fail("there is both a query and --like: give one");
    ++query_number;
  }
}

std::vector<SearchResults> run_search(Database& database, IndexModels& models, SearchCache& cache,
                                      const SearchRequest& request,
                                      std::span<const std::string> queries) {
  check_queries(request, queries);
  check_options(request);
  std::vector<SearchResults> results(queries.size());
  if (queries.empty() || !read_settings(database)) return results;

  const SearchMode mode = request.mode.value_or(
      !request.instruction.empty() || request.like ? SearchMode::dense : SearchMode::hybrid);
  const std::optional<Aspect> requested = find_complete_aspect(database, request.instruction);
  const bool is_indexed = requested.has_value();
  const Aspect aspect = is_indexed ? *requested : read_aspects(database).front();
  const SearchMode first_mode = is_indexed || request.like ? mode : SearchMode::hybrid;

  std::vector<std::vector<float>> query_vectors;
  if (first_mode != SearchMode::keyword && !request.like) {
    query_vectors = embed_queries(models.get_pipeline(database, aspect.model), aspect.instruction,
                                  request, queries);
  }
  CandidateLists lists;
  std::vector<std::string> example_texts;
  {
    Retrieval retrieval(database, cache, request, aspect, first_mode,
                        choose_candidate_count(request, is_indexed));
    lists = retrieval.retrieve(queries, std::move(query_vectors));
    for (std::size_t index = 0; index < retrieval.get_example().passages.size(); ++index) {
      example_texts.push_back(retrieval.get_example().get_text_with_heading(index));
    }
  }

  for (auto [query, candidates, result] : std::views::zip(queries, lists, results)) {
    if (candidates.empty()) continue;
    if (!is_indexed) {
      const Pipeline pipeline = models.get_instruction_pipeline(database);
      std::vector<float> vector;
      if (!request.like)
        vector = embed_queries(pipeline, request.instruction, request, {&query, 1})[0];
      rerank_by_aspect(candidates, pipeline, request, std::move(vector), example_texts,
                       mode == SearchMode::hybrid);
      result.reranked = static_cast<int>(candidates.size());
    }
    if (request.reranker != nullptr) rerank_by_model(candidates, request, query);
    for (auto& [hit, text] : candidates) {
      const bool is_relevant = !request.min_score || hit.relevance >= request.min_score;
      if (is_relevant && std::ssize(result.hits) < request.k) result.hits.push_back(std::move(hit));
    }
  }
  return results;
}

}  // namespace forevec::search
