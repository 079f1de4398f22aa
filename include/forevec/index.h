#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "forevec/embedder.h"

namespace forevec {

class Reranker;

/// The markup of a document. Its passages follow its structure, and have headings and line numbers.
enum class DocumentFormat : std::uint8_t { text, markdown, html };

/// A row is identified by `source` and `id`.
struct IndexRow {
  std::string id;  ///< If empty, a digest of `text` and `columns` is used.
  std::string text;
  std::string source;                          ///< Any name, such as a file name. May be empty.
  std::map<std::string, std::string> columns;  ///< Stored for display and filtering.
  std::optional<DocumentFormat> format;        ///< Unset for a row that is not a document.
};

/// Input files and directories with their read options, as on the command line. An unset or empty
/// option takes the value stored in the index for that source, or else its default.
struct IndexFiles {
  std::vector<std::string> paths;
  std::vector<std::string> columns;  ///< Joined by a space. Default: "text", or the only column.
  std::optional<std::string> id_column;
  std::optional<std::string> format;
  std::optional<std::string> encoding;  ///< Default: UTF-8.
  std::string sheet;                    ///< Each sheet of a workbook is a source.
  std::optional<bool> no_header;
  bool keep_missing = false;         ///< Keep rows that are no longer present in `paths`.
  std::vector<std::string> include;  ///< Globs that select a directory's files.
  std::vector<std::string> exclude;
  bool reset_options = false;  ///< Ignore the options stored in the index.
  std::string pipe_source;     ///< The source name of the rows that come from pipes.
};

struct IndexRequest {
  /// Each instruction adds a persistent aspect, which is also embedded for existing rows.
  std::vector<std::string> instructions;
  /// The approximate maximum number of tokens per passage. Fixed when the index is created.
  std::optional<int> passage_tokens;
  /// Runs on the calling thread. If it throws, completed rows remain in the index.
  Progress progress;
  /// Allows a call that removes or replaces the majority of the rows of a source or directory.
  /// Without it, such a call throws and changes nothing.
  bool force = false;
  bool dry_run = false;  ///< Returns the summary without changing the index.
};

/// The row counts of one call's changes to one source.
struct SourceChanges {
  std::string source;
  std::optional<std::string> moved_from;  ///< The previous name, if the file or the index moved.
  std::int64_t added = 0;
  std::int64_t changed = 0;
  std::int64_t unchanged = 0;
  std::int64_t removed = 0;
};

/// The row counts of one call's changes.
struct IndexSummary {
  std::int64_t added = 0;
  std::int64_t changed = 0;
  std::int64_t unchanged = 0;
  std::int64_t removed = 0;
  std::int64_t empty = 0;                   ///< Rows added or changed that have no searchable text.
  std::int64_t embedded_passages = 0;       ///< Passages that the model embedded.
  std::vector<SourceChanges> sources;       ///< The sources that changed or moved.
  std::vector<std::string> requires_force;  ///< A description of each loss that requires `force`.
};

enum class SearchMode : std::uint8_t { hybrid, dense, keyword };

struct SearchRequest {
  std::string query;
  std::optional<std::string> like;  ///< The id of a row to use instead of `query`.
  /// The source of `like`, if several sources have that id.
  std::optional<std::string> like_source;
  int k = 10;
  std::optional<SearchMode> mode;  ///< Default: hybrid, but dense with `instruction` or `like`.
  std::string instruction;         ///< The aspect to search by.
  std::string query_instruction;   ///< An instruction that applies only to the query.
  /// Maps a column to its accepted values; a row must match every column. Column names are
  /// case-insensitive.
  std::map<std::string, std::vector<std::string>> where;
  /// How many hits are reranked, at least `k`. Default: 20 for `reranker`, and 50 for an aspect
  /// that was not indexed.
  std::optional<int> candidates;
  /// Called on the calling thread between the steps of a search. It may throw to cancel it.
  Progress progress;
  /// More conditions, in the syntax of `--where`: "created>=2026-03-01", "status!=closed".
  std::vector<std::string> filters;
  std::string date_order;              ///< "dmy" or "mdy", if the dates leave it ambiguous.
  std::vector<std::string> paths;      ///< Globs, of which a row's source must match one.
  bool passages = false;               ///< Ranks passages, so a row may have several hits.
  std::optional<double> min_score;     ///< Omits the hits whose `relevance` is lower.
  const Reranker* reranker = nullptr;  ///< Reorders the best `candidates` hits. Not owned.
};

struct SearchHit {
  std::string id;
  std::string source;
  double score = 0;  ///< Orders the hits of one query.
  std::string text;  ///< The passage, or the row's best one.
  int passage = 0;   ///< The zero-based index of that passage in the row.
  /// Duplicate column names get a suffix: "Labels", "Labels.1" and so on.
  std::map<std::string, std::string> columns;
  /// Comparable between queries: the reranker's score from 0 to 1, or else the cosine of the query
  /// and the passage. Unset in a keyword search without a reranker.
  std::optional<double> relevance;
  std::string heading;  ///< The path of headings, as in "Install > Linux". May be empty.
  int start_line = 0;   ///< In the document, from 1. Both are 0 if the row is not a document.
  int end_line = 0;     ///< Inclusive.
};

struct SearchResults {
  std::vector<SearchHit> hits;  ///< Best first. Without `passages`, a row at most once.
  int reranked = 0;             ///< The number of rows reranked, if the aspect is not indexed.
};

/// Bounds the work of an untrusted request.
struct SearchLimits {
  std::size_t max_queries = 256;
  std::size_t max_text_bytes = 16 << 10;  ///< Of a query, an instruction, a filter or a glob.
  std::size_t max_filters = 64;           ///< Conditions and globs together.
  int max_k = 1000;
  int max_candidates = 200;
  std::size_t max_total_hits = 10'000;  ///< The queries times the larger of `k` and `candidates`.
};

struct ParsedSearchRequest {
  SearchRequest request;
  std::optional<std::vector<std::string>> queries;  ///< Set for `Index::search_batch`.
  std::optional<bool> rerank;  ///< Whether to use the caller's reranker, if the JSON says.
};

/// Parses a JSON object with `query`, `queries` or `like`, and optionally `like_source`, `k`,
/// `mode`, `instruction`, `query_instruction`, `candidates`, `passages`, `min_score`, `rerank`,
/// `date_order`, `path` (a glob or a list) and `where` (an expression, a list of them, or an object
/// from column to value or values). Throws an InputError for any other key, and for a value beyond
/// `limits`.
ParsedSearchRequest parse_search_request(std::string_view json, const SearchLimits& limits = {});

/// The JSON list that `forevec search --json` prints. A negative `indent` gives one line.
std::string serialize_hits(std::span<const SearchHit> hits, int indent = -1);

/// Rows that can be searched by keyword, by meaning and by aspect, in one SQLite file. Threads and
/// processes may use one at once. The file is open only during a call, and each call sees all that
/// any process has committed.
class Index {
 public:
  /// The first `add` creates the file, with the model and recipe of `options`. After that, the
  /// index uses the stored model and recipe, and rejects conflicting options.
  ///
  /// `instruction_model` embeds the aspects. Default: the index's own model or, if that is an
  /// encoder, the default LLM.
  explicit Index(const std::filesystem::path& path, const Options& options = {},
                 const std::string& instruction_model = "");

  /// Embeds the new and changed rows, and commits them every few seconds.
  IndexSummary add(std::span<const IndexRow> rows, const IndexRequest& request = {}) const;

  /// Like `add`, with each file as a source. Rows no longer present in the files are removed.
  IndexSummary add_files(const IndexFiles& files, const IndexRequest& request = {}) const;

  /// Removes the rows with `ids` atomically, and returns their count. `source` is required if an id
  /// occurs in several sources. `dry_run` only counts the rows.
  std::int64_t remove(std::span<const std::string> ids,
                      const std::optional<std::string>& source = std::nullopt,
                      bool dry_run = false) const;

  /// Removes all rows of `source`, given as `SearchHit::source` or as a path. A workbook's path
  /// selects all of its sheets.
  std::int64_t remove_source(const std::string& source, bool dry_run = false) const;

  [[nodiscard]] SearchResults search(const SearchRequest& request) const;

  /// The results of `search` for each query, from one batch of embeddings and, in a dense search,
  /// one scan of the vectors. `request` has neither `query` nor `like`.
  [[nodiscard]] std::vector<SearchResults> search_batch(std::span<const std::string> queries,
                                                        const SearchRequest& request = {}) const;

  /// The maximum number of hits that `request` retrieves for each query: `k`, or more with a
  /// reranker, `min_score` or an instruction that is not indexed.
  [[nodiscard]] int count_candidates(const SearchRequest& request) const;

  /// Loads the model, keywords and vectors of a default search, so that the first is not slow.
  void prepare() const;

  /// The model and recipe that the index uses under `instruction`. It may download the default LLM
  /// if `describe` has a null `instruction_model`.
  [[nodiscard]] Embedder get_embedder(const std::string& instruction = "") const;

  /// Writes a record for each passage and aspect, with its text and vector.
  void export_parquet(const std::filesystem::path& output, const Progress& progress = {}) const;

  /// The format, model, fingerprint, dimensions, aspects and counts, as a JSON object.
  [[nodiscard]] std::string describe() const;

 private:
  struct State;
  std::shared_ptr<State> state_;
};

}  // namespace forevec
