#include "forevec/index.h"

#include <fmt/ranges.h>

#include <map>
#include <ranges>
#include <set>

#include "base/fail.h"
#include "base/system.h"
#include "search/export.h"
#include "search/file_staging.h"
#include "search/index_writer.h"
#include "search/indexer.h"
#include "search/searcher.h"

namespace forevec {
namespace {

namespace fs = std::filesystem;
using namespace search;

Progress get_progress_or_noop(const Progress& progress) {
  return progress ? progress : [](std::string_view, std::int64_t, std::int64_t) {};
}

void reject_losses(const std::vector<std::string>& losses) {
  constexpr std::size_t max_listed = 10;
  if (losses.empty()) return;
  const auto listed_losses = std::span(losses).first(std::min(max_listed, losses.size()));
  fail(
      "nothing was changed, because this run would lose most of a source:\n  {}{}\n"
      "Pass --force (force=True in Python) to allow it, or --dry-run to see the plan",
      fmt::to_string(fmt::join(listed_losses, "\n  ")),
      losses.size() > max_listed ? fmt::format("\n  and {} more", losses.size() - max_listed) : "");
}

}  // namespace

struct Index::State {
  State(const fs::path& file, const Options& options, const std::string& instruction_model)
      : path(fs::absolute(file)),
        models(options, instruction_model),
        cache{options.threads > 0 ? options.threads : count_usable_cores()} {}

  [[nodiscard]] Database open() const {
    if (!fs::exists(path)) fail("there is no index at {}: add some rows first", path.string());
    return {path, false};
  }

  // Returns an empty temporary index if the file has not been initialized.
  [[nodiscard]] std::unique_ptr<Database> open_for_planning() const {
    if (fs::exists(path)) {
      auto database = std::make_unique<Database>(path, false);
      if (read_settings(*database)) return database;
    }
    auto database = std::make_unique<Database>();
    create_tables(*database, {});
    return database;
  }

  IndexSummary store_rows(StagingTable& staging_table, IndexRequest request) {
    if (staging_table.get_row_count() == 0 && !fs::exists(path)) {
      fail("there is no index at {}, and the input has no rows to make it from", path.string());
    }
    Plan plan = make_plan(*open_for_planning(), staging_table);
    if (request.dry_run) return plan.summary;
    if (!request.force) reject_losses(plan.summary.requires_force);

    request.progress = get_progress_or_noop(request.progress);
    Indexer indexer(path, models, request);
    indexer.apply_plan(plan, staging_table);
    plan.summary.embedded_passages = indexer.get_embedded_passage_count();
    return plan.summary;
  }

  void require_tables(Database& database) const {
    if (!read_settings(database)) fail("{} has no rows", path.string());
  }

  fs::path path;
  IndexModels models;
  SearchCache cache;
};

Index::Index(const fs::path& path, const Options& options, const std::string& instruction_model) {
  if (!path.has_filename()) fail("name the index's file, as in --db tickets.db");
  state_ = std::make_shared<State>(path, options, instruction_model);
  if (!fs::exists(path)) {
    if (fs::is_directory(state_->path.parent_path())) return;
    fail("there is no directory {} for the index", path.parent_path().string());
  }
  if (!fs::is_regular_file(path)) fail("{} is not a file, as an index is", path.string());
  Database database = state_->open();
  if (!read_settings(database)) return;
  IndexModels& models = state_->models;
  if (models.base.has_explicit_options()) models.get_pipeline(database, ModelRole::base);
  if (models.instruction.has_explicit_options()) models.get_instruction_pipeline(database);
}

IndexSummary Index::add(std::span<const IndexRow> rows, const IndexRequest& request) const {
  StagingTable staging_table;
  std::map<std::string, std::size_t> source_indices;
  for (std::size_t row_number = 1; const IndexRow& row : rows) {
    const auto [entry, is_new] =
        source_indices.try_emplace(row.source, staging_table.sources.size());
    if (is_new) staging_table.sources.push_back({InputSource::Kind::rows, {row.source}});
    staging_table.add_row(entry->second, row, fmt::format("row {}", row_number++));
  }
  return state_->store_rows(staging_table, request);
}

IndexSummary Index::add_files(const IndexFiles& files, const IndexRequest& request) const {
  StagingTable staging_table;
  read_files(*state_->open_for_planning(), state_->path, files,
             get_progress_or_noop(request.progress), staging_table);
  return state_->store_rows(staging_table, request);
}

std::int64_t Index::remove(std::span<const std::string> ids,
                           const std::optional<std::string>& source, bool dry_run) const {
  Database database = state_->open();
  state_->require_tables(database);
  std::optional<IndexWriter> writer;
  if (!dry_run) writer.emplace(database);
  std::set<std::int64_t> row_ids;
  for (const std::string& id : ids) row_ids.insert(find_row(database, id, source));
  if (writer) {
    writer->remove_rows({row_ids.begin(), row_ids.end()});
    writer->commit();
  }
  return std::ssize(row_ids);
}

std::int64_t Index::remove_source(const std::string& source, bool dry_run) const {
  Database database = state_->open();
  state_->require_tables(database);
  const std::vector<std::string> names = find_source_names(database, state_->path, source);
  if (names.empty()) fail("{} has no source {:?}", database.name(), source);
  std::vector<std::int64_t> row_ids;
  for (const std::string& name : names) {
    row_ids.append_range(
        collect_integers(database.select("SELECT number FROM rows WHERE source = ?", name)));
  }
  if (!dry_run) {
    remove_in_batches(database, row_ids);
    IndexWriter writer(database);
    for (const std::string& name : names) delete_source(database, name);
    writer.commit();
  }
  return std::ssize(row_ids);
}

SearchResults Index::search(const SearchRequest& request) const {
  Database database = state_->open();
  return std::move(
      run_search(database, state_->models, state_->cache, request, {&request.query, 1})[0]);
}

int Index::count_candidates(const SearchRequest& request) const {
  Database database = state_->open();
  return search::count_candidates(database, request);
}

std::vector<SearchResults> Index::search_batch(std::span<const std::string> queries,
                                               const SearchRequest& request) const {
  // Bounds the memory of a scan, and the time for which writers wait.
  constexpr std::size_t max_batch_size = 128;
  if (!request.query.empty() || request.like) {
    fail("a batch of queries excludes a single query and --like");
  }
  check_queries(request, queries);
  Database database = state_->open();
  std::vector<SearchResults> results;
  for (const auto batch : queries | std::views::chunk(max_batch_size)) {
    results.append_range(run_search(database, state_->models, state_->cache, request, batch) |
                         std::views::as_rvalue);
  }
  return results;
}

void Index::prepare() const { static_cast<void>(search({.query = "index", .k = 1})); }

Embedder Index::get_embedder(const std::string& instruction) const {
  Database database = state_->open();
  state_->require_tables(database);
  const std::optional<Aspect> aspect = find_aspect(database, instruction);
  // The model reads temporary files that the state owns.
  const auto owner = std::make_shared<std::pair<std::shared_ptr<State>, Pipeline>>(
      state_, aspect ? state_->models.get_pipeline(database, aspect->model)
                     : state_->models.get_instruction_pipeline(database));
  return Embedder::from_pipeline({owner, &owner->second});
}

void Index::export_parquet(const fs::path& output, const Progress& progress) const {
  if (std::error_code ignored_error; fs::equivalent(output, state_->path, ignored_error)) {
    fail("{} is the index itself: export to another file", output.string());
  }
  Database database = state_->open();
  if (read_settings(database) && !find_file_sources(database, state_->path, output).empty()) {
    fail("{} is one of the index's sources: export to another file", output.string());
  }
  search::export_parquet(database, output, get_progress_or_noop(progress));
}

std::string Index::describe() const {
  Database database = state_->open();
  return search::describe_index(database);
}

}  // namespace forevec
