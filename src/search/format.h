#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "forevec/index.h"
#include "search/database.h"
#include "search/passages.h"
#include "search/selection.h"

// The index schema and its readers. docs/search.md describes the format.
namespace forevec::search {

constexpr int format_version = 2;

constexpr char sheet_separator = '#';  // As in the source "budget.xlsx#January".

// Settings fixed at index creation.
struct Settings {
  std::string fingerprint;
  int dimensions = 0;
  int passage_tokens = 0;
  bool needs_instruction_model = false;  // The base model cannot follow an instruction.
};

// An index has a base model, and may have another for the aspects that have an instruction.
enum class ModelRole : std::uint8_t { base, instruction };

struct ModelRecord {
  std::string fingerprint;
  int dimensions = 0;
};

struct Aspect {
  std::int64_t id = 0;
  std::string instruction;
  std::int64_t last_unembedded_row_id = 0;  // Rows up to this id have no vectors yet.
  ModelRole model = ModelRole::base;
  int dimensions = 0;
};

struct StoredRow {
  IndexRow row;  // A document has its searchable text, and no `format`.
  std::vector<Passage> passages;
  std::vector<std::int64_t> slots;  // One per passage.

  [[nodiscard]] std::string get_passage(std::size_t index) const {
    const auto [begin, end] = passages[index].bytes;
    return row.text.substr(begin, end - begin);
  }

  // The text that a passage's vectors and keywords come from.
  [[nodiscard]] std::string get_text_with_heading(std::size_t index) const {
    const std::string& heading = passages[index].heading;
    return heading.empty() ? get_passage(index) : heading + '\n' + get_passage(index);
  }
};

// Returns nullopt for an empty database, which counts as an index without rows. Throws if the
// database is not an index or has a newer format.
std::optional<Settings> read_settings(Database& database);

// Call on an empty database, outside a transaction.
void set_page_layout(Database& database);

void create_tables(Database& database, const Settings& settings);

// Reading works in formats 1 and 2. Writing needs `migrate_index`.
int read_format_version(Database& database);

// Extends the tables of format 1, and sets the version.
void add_format_2_tables(Database& database);

// Whether it has `source_settings`, `directories` and `repeated_columns`, as some of format 1 do
// not.
bool has_optional_tables(Database& database);

// Identifies the state of the index that the caller's transaction sees, as a key for caches.
std::string read_revision(Database& database);

// Returns nullopt if the index has no model in that role.
std::optional<ModelRecord> read_model_record(Database& database, ModelRole role);

// The first aspect is the default for searches without an instruction.
std::vector<Aspect> read_aspects(Database& database);

std::map<std::string, std::string> read_columns(Database& database, std::int64_t row_id);
// The result of `compute_markup_digest`. Empty for a document that format 1 stored.
std::string read_markup_digest(Database& database, std::int64_t row_id);
std::int64_t count_rows(Database& database);
std::int64_t count_passages(Database& database);
bool has_row(Database& database, std::int64_t row_id);
StoredRow read_row(Database& database, std::int64_t row_id);

// Returns the row id of the row with the user-visible `id`. Throws unless exactly one row matches.
std::int64_t find_row(Database& database, const std::string& id,
                      const std::optional<std::string>& source);

// Returns a mask with an element for every row id.
RowMask make_row_mask(Database& database, bool is_selected);

// Returns the first column of every result row.
std::vector<std::int64_t> collect_integers(Statement statement);

}  // namespace forevec::search
