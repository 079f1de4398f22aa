#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "search/format.h"
#include "search/index_model.h"
#include "search/plan.h"
#include "search/staging_table.h"

namespace forevec::search {

// One indexing run. Inference happens outside transactions, so other connections block only while a
// batch is written.
class Indexer {
 public:
  // Creates the index if needed and adds the request's aspects. `request.progress` must be set.
  Indexer(const std::filesystem::path& path, IndexModels& models, const IndexRequest& request);

  // Backfills new aspects for existing rows, then applies `plan`. Removals come last, so an
  // interruption loses no row and rows that moved between sources reuse their vectors.
  void apply_plan(const Plan& plan, StagingTable& staging_table);

  [[nodiscard]] std::int64_t get_embedded_passage_count() const { return embedded_passage_count_; }

 private:
  // The batch size, in bytes of text, adapts to the model's speed. An interruption loses at most
  // one batch.
  static constexpr double target_batch_seconds = 5;
  static constexpr std::size_t min_batch_bytes = 16 << 10;
  static constexpr std::size_t max_batch_bytes = 512 << 10;

  struct PendingRow {
    StoredRow stored_row;
    std::string source_location;
    std::int64_t row_id = 0;  // 0 if not yet in the index.
    TextVectors vectors;      // A passage that has yet to be embedded has an empty list.
    bool has_new_id = false;  // As in PlannedRow.
    std::string markup_digest;
  };

  // The progress of a task and the row count of its next batch.
  struct BatchProgress {
    std::string_view task;
    std::int64_t completed_count;
    std::int64_t batch_row_count;
    std::int64_t total_count;
  };

  void add_aspects(const IndexRequest& request);
  bool backfill_batch(BatchProgress& batch_progress);
  void save_records(const StagingTable& staging_table);
  bool store_batch(std::vector<PendingRow> entries, const BatchProgress& batch_progress);
  void split_row(PendingRow& entry) const;
  void copy_duplicate_vectors(std::vector<PendingRow>& entries, const std::vector<Aspect>& aspects);
  void embed_missing_vectors(std::vector<PendingRow>& entries, const std::vector<Aspect>& aspects,
                             const BatchProgress& batch_progress);

  Progress progress_;
  IndexModels& models_;
  Database database_;
  Settings settings_;
  Pipeline pipeline_;  // The base model.
  std::size_t batch_bytes_ = min_batch_bytes;
  std::int64_t embedded_passage_count_ = 0;
};

}  // namespace forevec::search
