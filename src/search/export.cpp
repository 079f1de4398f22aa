#include "search/export.h"

#include <nlohmann/json.hpp>
#include <ranges>

#include "base/fail.h"
#include "base/file.h"
#include "ffi/parquet_writer.h"
#include "io/dtype.h"
#include "io/sources.h"
#include "search/blocks.h"
#include "search/format.h"
#include "search/index_model.h"

namespace forevec::search {
namespace {

using nlohmann::ordered_json;

std::string dump_json(const ordered_json& json, int indent) {
  return json.dump(indent, ' ', false, ordered_json::error_handler_t::replace);
}

// The row's columns and, in a document, the passage's location.
std::string serialize_columns(const StoredRow& stored_row, std::size_t passage_index) {
  ordered_json columns = stored_row.row.columns;
  const auto& [bytes, heading, start_line, end_line] = stored_row.passages[passage_index];
  if (start_line > 0) {
    columns.emplace("heading", heading);
    columns.emplace("start_line", start_line);
    columns.emplace("end_line", end_line);
  }
  return dump_json(columns, -1);
}

ordered_json describe_commit(const SavedEmbedder& saved_embedder) {
  return saved_embedder.commit.empty() ? ordered_json() : ordered_json(saved_embedder.commit);
}

// The model that embeds instructions. Null if the first instruction has yet to choose it.
ordered_json describe_instruction_model(Database& database, const Settings& settings) {
  const bool is_separate = read_model_record(database, ModelRole::instruction).has_value();
  if (!is_separate && settings.needs_instruction_model) return nullptr;
  const ModelRole role = is_separate ? ModelRole::instruction : ModelRole::base;
  const ModelRecord record = *read_model_record(database, role);
  const SavedEmbedder saved_embedder = read_stored_recipe(database, role);
  return {{"model", saved_embedder.model},
          {"commit", describe_commit(saved_embedder)},
          {"fingerprint", record.fingerprint},
          {"dimensions", record.dimensions}};
}

}  // namespace

void export_parquet(Database& database, const std::filesystem::path& output,
                    const Progress& progress) {
  if (to_lower_case(output.extension().string()) != ".parquet") {
    fail("an export is a Parquet file: end the name {} with .parquet", output.string());
  }
  const Transaction read_transaction(database, Transaction::Kind::read);
  const std::optional<Settings> settings = read_settings(database);
  if (!settings) fail("{} has no rows to export", database.name());
  const std::vector<Aspect> aspects = read_aspects(database);
  for (const Aspect& aspect : aspects) {
    if (aspect.last_unembedded_row_id == 0) continue;
    fail("some rows of {} lack the aspect {:?}: run `forevec index` to finish it", database.name(),
         aspect.instruction);
  }

  AtomicFile file(output);
  ParquetWriter writer(Dtype::float32, settings->dimensions, settings->fingerprint,
                       [&](std::string_view bytes) { file.write(bytes); },
                       {"passage", {"source", "text", "columns"}});
  std::vector<BlockStore> blocks;
  for (const Aspect& aspect : aspects) {
    blocks.emplace_back(database, aspect.id, aspect.dimensions);
  }
  const std::int64_t row_count = count_rows(database);
  Statement rows = database.select("SELECT number FROM rows ORDER BY number");
  for (std::int64_t completed_count = 1; rows.step(); ++completed_count) {
    const StoredRow stored_row = read_row(database, rows.get_integer(0));
    for (int passage_index = 0; passage_index < std::ssize(stored_row.slots); ++passage_index) {
      const std::string columns = serialize_columns(stored_row, passage_index);
      for (auto [aspect, aspect_blocks] : std::views::zip(aspects, blocks)) {
        std::string vector;
        append_encoded_vector(
            vector, aspect_blocks.read_vector(stored_row.slots[passage_index], rows.get_integer(0)),
            Dtype::float32);
        writer.add_row(stored_row.row.id, aspect.instruction, passage_index, vector,
                       {stored_row.row.source, stored_row.get_passage(passage_index), columns});
      }
    }
    progress("Exporting", completed_count, row_count);
  }
  writer.finish();
  file.commit();
}

std::string describe_index(Database& database) {
  const Transaction read_transaction(database, Transaction::Kind::read);
  const std::optional<Settings> settings = read_settings(database);
  if (!settings) {
    return dump_json({{"rows", 0}, {"passages", 0}, {"aspects", ordered_json::array()}}, 2);
  }
  std::vector<std::string> instructions;
  for (const Aspect& aspect : read_aspects(database)) {
    if (aspect.last_unembedded_row_id == 0 && !aspect.instruction.empty()) {
      instructions.push_back(aspect.instruction);
    }
  }
  const SavedEmbedder saved_embedder = read_stored_recipe(database);
  return dump_json({{"rows", count_rows(database)},
                    {"passages", count_passages(database)},
                    {"aspects", instructions},
                    {"format", read_format_version(database)},
                    {"model", saved_embedder.model},
                    {"commit", describe_commit(saved_embedder)},
                    {"fingerprint", settings->fingerprint},
                    {"dimensions", settings->dimensions},
                    {"instruction_model", describe_instruction_model(database, *settings)},
                    {"passage_tokens", settings->passage_tokens},
                    {"recipe", to_json(saved_embedder)}},
                   2);
}

}  // namespace forevec::search
