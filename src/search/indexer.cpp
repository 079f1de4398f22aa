#include "search/indexer.h"

#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <ranges>
#include <set>
#include <utility>

#include "base/digest.h"
#include "base/fail.h"
#include "search/documents.h"
#include "search/index_writer.h"
#include "search/passages.h"

namespace forevec::search {
namespace {

using Clock = std::chrono::steady_clock;

constexpr int default_passage_tokens = 256;
constexpr int min_passage_tokens = 8;

// Adds a constant for the template and vectors, which even an empty text has.
constexpr std::size_t text_overhead = 64;

std::size_t estimate_row_bytes(const IndexRow& row) { return row.text.size() + text_overhead; }

bool needs_instruction_model(const Pipeline& pipeline) {
  return !can_follow_instruction(pipeline.recipe(), pipeline.config());
}

// The aspects of a new index's base model. They include the one without an instruction, if the
// recipe supports it.
std::vector<std::string> get_initial_instructions(IndexModels& models,
                                                  const IndexRequest& request) {
  const Pipeline pipeline = models.base.load_for_new_index();
  std::vector<std::string> instructions;
  if (!needs_instruction_model(pipeline) && !models.instruction.has_explicit_options())
    instructions = request.instructions;
  const Recipe& recipe = pipeline.recipe();
  if (!recipe.documents.plain.empty() || !recipe.instruction.empty()) {
    instructions.insert(instructions.begin(), "");
  }
  return pipeline.validate_instructions({instructions});
}

void insert_aspect(Database& database, const std::string& instruction, ModelRole role) {
  database.run(R"sql(INSERT OR IGNORE INTO aspects(instruction, backlog, model)
                     SELECT ?, coalesce(max(number), 0), ? FROM rows)sql",
               instruction, std::to_underlying(role));
}

// Validates the request first, so that a failure leaves no file.
Database open_or_create_database(const std::filesystem::path& path, IndexModels& models,
                                 const IndexRequest& request) {
  if (request.passage_tokens.value_or(min_passage_tokens) < min_passage_tokens) {
    fail("a passage needs at least {} tokens", min_passage_tokens);
  }
  if (std::filesystem::exists(path)) return {path, true};
  get_initial_instructions(models, request);
  if (models.instruction.has_explicit_options() ||
      (needs_instruction_model(models.base.load_for_new_index()) &&
       !request.instructions.empty())) {
    static_cast<void>(
        models.instruction.load_for_new_index().validate_instructions({request.instructions}));
  }
  return {path, true};
}

Settings create_index(Database& database, IndexModels& models, const IndexRequest& request) {
  const Pipeline pipeline = models.base.load_for_new_index();
  set_page_layout(database);
  Transaction transaction(database, Transaction::Kind::write);
  if (const auto existing_settings = read_settings(database)) return *existing_settings;

  // Reserves a third of the window for the template and for variation in passage length.
  const int max_passage_tokens = std::max(min_passage_tokens, pipeline.recipe().max_tokens / 3 * 2);
  const Settings settings{
      pipeline.compute_fingerprint(), pipeline.dimensions(),
      request.passage_tokens.value_or(std::min(default_passage_tokens, max_passage_tokens)),
      needs_instruction_model(pipeline)};
  create_tables(database, settings);
  store_embedder(database, ModelRole::base, pipeline);
  for (const std::string& instruction : get_initial_instructions(models, request)) {
    // The recipe's default instruction is stored as the empty instruction.
    insert_aspect(database, instruction == pipeline.recipe().instruction ? "" : instruction,
                  ModelRole::base);
  }
  transaction.commit();
  return settings;
}

Settings read_or_create_settings(Database& database, IndexModels& models,
                                 const IndexRequest& request) {
  const std::optional<Settings> existing_settings = read_settings(database);
  Settings settings =
      existing_settings ? *existing_settings : create_index(database, models, request);
  if (request.passage_tokens.value_or(settings.passage_tokens) != settings.passage_tokens) {
    fail("{} has passages of {} tokens: leave out --passage-tokens, or make a new index",
         database.name(), settings.passage_tokens);
  }
  return settings;
}

}  // namespace

Indexer::Indexer(const std::filesystem::path& path, IndexModels& models,
                 const IndexRequest& request)
    : progress_(request.progress),
      models_(models),
      database_(open_or_create_database(path, models, request)),
      settings_(read_or_create_settings(database_, models, request)),
      pipeline_(models.get_pipeline(database_, ModelRole::base)) {
  add_aspects(request);
}

void Indexer::add_aspects(const IndexRequest& request) {
  std::vector<std::string> instructions = request.instructions;
  std::erase_if(instructions, [&](const std::string& instruction) {
    if (!instruction.empty()) return find_aspect(database_, instruction).has_value();
    pipeline_.check_instruction(instruction, Role::document);
    return true;
  });
  if (instructions.empty() && !models_.instruction.has_explicit_options()) return;
  const Pipeline pipeline = models_.get_instruction_pipeline(database_);
  for (const std::string& instruction : instructions)
    pipeline.check_instruction(instruction, Role::document);

  IndexWriter writer(database_);
  const bool is_separate = models_.uses_instruction_model(database_);
  const std::optional<ModelRecord> model_record =
      read_model_record(database_, ModelRole::instruction);
  if (model_record && model_record->fingerprint != pipeline.compute_fingerprint()) {
    fail<Error>("another indexer has added an instruction model to {}: run this again",
                database_.name());
  }
  if (is_separate && !model_record) {
    if (writer.aspects().size() > 1) {
      fail(
          "the aspects of {} are from its own model: omit --instruction-model, or make a new index",
          database_.name());
    }
    database_.run("INSERT INTO instruction_model VALUES (?, ?)", pipeline.compute_fingerprint(),
                  pipeline.dimensions());
    store_embedder(database_, ModelRole::instruction, pipeline);
  }
  for (const std::string& instruction : instructions) {
    insert_aspect(database_, instruction, is_separate ? ModelRole::instruction : ModelRole::base);
  }
  writer.commit();
}

void Indexer::apply_plan(const Plan& plan, StagingTable& staging_table) {
  BatchProgress batch_progress{"Adding aspects", 0, 0, *database_.select_integer(R"sql(
      SELECT count(*) FROM rows WHERE number <= (SELECT max(backlog) FROM aspects))sql")};
  while (backfill_batch(batch_progress))
    batch_progress.completed_count += batch_progress.batch_row_count;

  save_records(staging_table);

  const std::int64_t total_count = std::ssize(plan.writes);
  for (std::int64_t written_count = 0; written_count < total_count;) {
    std::vector<PendingRow> batch;
    for (std::size_t byte_count = 0;
         byte_count < batch_bytes_ && written_count + std::ssize(batch) < total_count;) {
      const PlannedRow& planned_row = plan.writes[written_count + batch.size()];
      auto [row, location] = staging_table.read_row(planned_row.staged_index);
      row.id = planned_row.id;
      byte_count += estimate_row_bytes(row);
      batch.push_back({{std::move(row)}, std::move(location), 0, {}, planned_row.has_new_id});
    }
    const std::int64_t row_count = std::ssize(batch);
    if (store_batch(std::move(batch), {"Indexing", written_count, row_count, total_count}))
      written_count += row_count;
    progress_("Indexing", written_count, total_count);
  }

  remove_in_batches(database_, plan.removals);
  IndexWriter writer(database_);
  for (const InputSource& source : staging_table.sources) {
    if (source.kind == InputSource::Kind::deleted_file)
      delete_source(database_, source.record.name);
  }
  writer.commit();
}

void Indexer::save_records(const StagingTable& staging_table) {
  IndexWriter writer(database_);
  for (const InputSource& source : staging_table.sources) {
    const std::string& name = source.record.name;
    if (source.get_stored_name() != name) rename_source(database_, source.get_stored_name(), name);
    if (!source.record.path.empty()) save_source(database_, source.record);
    for (const auto& [column, header] : source.repeated_columns) {
      database_.run("REPLACE INTO repeated_columns VALUES (?, ?, ?)", name, column, header);
    }
  }
  for (const DirectoryRecord& directory : staging_table.directories)
    save_directory(database_, directory);
  writer.commit();
}

// Embeds one batch of rows, newest first, for the aspects that lack them. Returns false if no row
// is left.
bool Indexer::backfill_batch(BatchProgress& batch_progress) {
  std::vector<Aspect> missing_aspects;
  std::vector<PendingRow> entries;
  std::int64_t last_remaining_row_id = 0;
  {
    const Transaction read_transaction(database_, Transaction::Kind::read);
    missing_aspects = read_aspects(database_);
    const std::int64_t last_row_id =
        std::ranges::max(missing_aspects, {}, &Aspect::last_unembedded_row_id)
            .last_unembedded_row_id;
    if (last_row_id <= 0) return false;
    std::erase_if(missing_aspects, [&](const Aspect& aspect) {
      return aspect.last_unembedded_row_id < last_row_id;
    });
    Statement older_rows = database_.select(
        "SELECT number FROM rows WHERE number <= ? ORDER BY number DESC", last_row_id);
    for (std::size_t byte_count = 0; byte_count < batch_bytes_ && older_rows.step();) {
      StoredRow stored_row = read_row(database_, older_rows.get_integer(0));
      byte_count += estimate_row_bytes(stored_row.row);
      std::string source_location =
          fmt::format("the row {:?} of {}", stored_row.row.id, database_.name());
      entries.push_back(
          {std::move(stored_row), std::move(source_location), older_rows.get_integer(0)});
      if (byte_count >= batch_bytes_) last_remaining_row_id = older_rows.get_integer(0) - 1;
    }
  }
  batch_progress.batch_row_count = std::ssize(entries);
  embed_missing_vectors(entries, missing_aspects, batch_progress);

  IndexWriter writer(database_);
  for (const auto& [stored_row, source_location, row_id, vectors, has_new_id, markup_digest] :
       entries) {
    if (!has_row(database_, row_id)) continue;  // Changed by another indexer.
    for (std::size_t passage_index = 0; passage_index < vectors.size(); ++passage_index) {
      for (std::size_t aspect_index = 0; aspect_index < missing_aspects.size(); ++aspect_index) {
        writer.set_vector(missing_aspects[aspect_index], stored_row.slots[passage_index], row_id,
                          vectors[passage_index][aspect_index]);
      }
    }
  }
  for (const Aspect& aspect : missing_aspects) {
    database_.run("UPDATE aspects SET backlog = min(backlog, ?) WHERE number = ?",
                  last_remaining_row_id, aspect.id);
  }
  writer.commit();
  return true;
}

// Returns false without writing if another indexer added an aspect, which these rows also need.
bool Indexer::store_batch(std::vector<PendingRow> entries, const BatchProgress& batch_progress) {
  for (PendingRow& entry : entries) split_row(entry);
  std::vector<Aspect> aspects;
  {
    const Transaction read_transaction(database_, Transaction::Kind::read);
    aspects = read_aspects(database_);
    copy_duplicate_vectors(entries, aspects);
  }
  embed_missing_vectors(entries, aspects, batch_progress);

  IndexWriter writer(database_);
  if (writer.aspects().size() != aspects.size()) return false;
  std::vector<std::int64_t> replaced_row_ids;
  for (const PendingRow& entry : entries) {
    const IndexRow& row = entry.stored_row.row;
    Statement existing_row = database_.select(
        "SELECT number, text FROM rows WHERE source = ? AND id = ?", row.source, row.id);
    if (!existing_row.step()) continue;
    if (entry.has_new_id && existing_row.get_text(1) != row.text) {
      fail<Error>("another indexer has added rows to the source {:?} of {}: run this again",
                  row.source, database_.name());
    }
    replaced_row_ids.push_back(existing_row.get_integer(0));
  }
  writer.remove_rows(replaced_row_ids);
  for (PendingRow& entry : entries) {
    writer.insert_row(std::move(entry.stored_row), entry.vectors, entry.markup_digest);
  }
  writer.commit();
  return true;
}

// Replaces a document's text by its searchable text.
void Indexer::split_row(PendingRow& entry) const {
  StoredRow& stored_row = entry.stored_row;
  const Tokenizer& tokenizer = pipeline_.tokenizer();
  if (!stored_row.row.format) {
    stored_row.passages = split_passages(stored_row.row.text, tokenizer, settings_.passage_tokens);
    return;
  }
  Document document = parse_document(stored_row.row);
  entry.markup_digest = compute_markup_digest(stored_row.row);
  stored_row.passages = split_document(document, tokenizer, settings_.passage_tokens);
  stored_row.row.text = std::move(document.text);
  stored_row.row.format.reset();
}

// Reuses the vectors of passages that the index already stores, in any row.
void Indexer::copy_duplicate_vectors(std::vector<PendingRow>& entries,
                                     const std::vector<Aspect>& aspects) {
  const std::int64_t last_unembedded_row_id =
      std::ranges::max(aspects, {}, &Aspect::last_unembedded_row_id).last_unembedded_row_id;
  std::vector<BlockStore> blocks;
  for (const Aspect& aspect : aspects) {
    blocks.emplace_back(database_, aspect.id, aspect.dimensions);
  }
  std::set<std::int64_t> verified_row_ids;
  for (PendingRow& entry : entries) {
    for (std::size_t passage_index = 0; passage_index < entry.stored_row.passages.size();
         ++passage_index) {
      auto& vectors = entry.vectors.emplace_back();
      Statement duplicate =
          database_.select("SELECT slot, row FROM passages WHERE digest = ? AND row > ?",
                           compute_digest(entry.stored_row.get_text_with_heading(passage_index)),
                           last_unembedded_row_id);
      if (!duplicate.step()) continue;
      const std::int64_t row_id = duplicate.get_integer(1);
      if (verified_row_ids.insert(row_id).second)
        read_row(database_, row_id);  // Throws if corrupt.
      for (BlockStore& aspect_blocks : blocks) {
        vectors.push_back(aspect_blocks.read_vector(duplicate.get_integer(0), row_id));
      }
    }
  }
}

// Embeds the passages of `entries` that have no vectors.
void Indexer::embed_missing_vectors(std::vector<PendingRow>& entries,
                                    const std::vector<Aspect>& aspects,
                                    const BatchProgress& batch_progress) {
  std::vector<std::string> texts;
  std::vector<std::pair<PendingRow*, std::size_t>> text_entries;  // Each text's entry and passage.
  std::size_t byte_count = 0;
  for (PendingRow& entry : entries) {
    entry.vectors.resize(entry.stored_row.passages.size());
    for (std::size_t passage_index = 0; passage_index < entry.vectors.size(); ++passage_index) {
      if (!entry.vectors[passage_index].empty()) continue;
      byte_count +=
          texts.emplace_back(entry.stored_row.get_text_with_heading(passage_index)).size() +
          text_overhead;
      text_entries.emplace_back(&entry, passage_index);
    }
  }
  if (texts.empty()) return;

  const auto start_time = Clock::now();
  // The base model's aspects precede the instruction model's. The last model takes most of the
  // time.
  const auto has_same_model = [](const Aspect& first, const Aspect& second) {
    return first.model == second.model;
  };
  for (const auto group : aspects | std::views::chunk_by(has_same_model)) {
    const bool is_last_model = group.end() == aspects.end();
    Request request{.progress = [&](std::string_view, std::int64_t completed_count,
                                    std::int64_t total_count) {
      progress_(
          batch_progress.task,
          batch_progress.completed_count +
              (is_last_model ? batch_progress.batch_row_count * completed_count / total_count : 0),
          batch_progress.total_count);
    }};
    for (const Aspect& aspect : group) request.instructions.push_back(aspect.instruction);
    try {
      const TextVectors vectors =
          embed_texts(models_.get_pipeline(database_, group.front().model), texts, request);
      for (std::size_t text_index = 0; text_index < texts.size(); ++text_index) {
        text_entries[text_index].first->vectors[text_entries[text_index].second].append_range(
            vectors[text_index]);
      }
    } catch (const TextError& error) {
      fail("{}: {}", text_entries[error.index()].first->source_location, error.what());
    }
  }
  const double seconds = std::chrono::duration<double>(Clock::now() - start_time).count();
  batch_bytes_ = static_cast<std::size_t>(std::clamp<double>(
      byte_count * target_batch_seconds / seconds, min_batch_bytes, max_batch_bytes));
  embedded_passage_count_ += texts.size();
}

}  // namespace forevec::search
