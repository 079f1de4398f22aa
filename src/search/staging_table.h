#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "forevec/index.h"
#include "search/catalog.h"
#include "search/database.h"

namespace forevec::search {

// A source that a run reads, renames or removes.
struct InputSource {
  enum class Kind : std::uint8_t {
    rows,          // Passed by the caller.
    pipe,          // All of the run's pipes.
    file,          // Read in full.
    unread_sheet,  // An unselected sheet, renamed with its workbook.
    deleted_file,  // Missing from a scanned directory.
  };

  Kind kind;
  SourceRecord record;                        // State after the run.
  std::optional<SourceRecord> stored_record;  // State before the run, if indexed.
  // Maps the unique name of each repeated column to its header in the file.
  std::map<std::string, std::string> repeated_columns;

  [[nodiscard]] const std::string& get_stored_name() const {
    return (stored_record ? *stored_record : record).name;
  }
};

struct StagedRow {
  IndexRow row;
  std::string location;  // For messages.
};

// The values that the planner compares between staged and stored rows.
struct RowDigests {
  std::int64_t row_id = 0;  // For a staged row, its index in the staging table.
  std::string id;
  std::string text_digest;
  std::string content_digest;  // Of the text and the columns.
  bool is_blank = false;
  std::string markup_digest;  // Empty unless it is a document.
};

// The digests of a document's text are those of its searchable text.
RowDigests compute_row_digests(std::int64_t row_id, const IndexRow& row);

// Stages a run's input rows in a temporary database, so that all are validated before inference.
class StagingTable {
 public:
  StagingTable();

  // Ignores `row.source`. A row without an id gets a digest of its content or, in a file, an id
  // from the plan. Throws if an earlier row of the source has the same id.
  void add_row(std::size_t source_index, const IndexRow& row, const std::string& location);

  [[nodiscard]] std::int64_t get_row_count() const { return row_count_; }
  [[nodiscard]] StagedRow read_row(std::int64_t index);

  // In input order.
  [[nodiscard]] std::vector<RowDigests> read_digests(std::size_t source_index);

  std::vector<InputSource> sources;
  std::vector<DirectoryRecord> directories;
  bool keep_missing = false;

 private:
  Database database_;
  std::int64_t row_count_ = 0;
};

}  // namespace forevec::search
