#include "search/format.h"

#include <fmt/format.h>

#include <utility>

#include "base/digest.h"
#include "base/fail.h"

namespace forevec::search {
namespace {

constexpr int application_id = 0x46564543;  // "FVEC"

// A changed row gets a new `number` and numbers are never reused, so a number identifies the row's
// content.
constexpr const char* schema_sql = R"sql(
CREATE TABLE settings(
  fingerprint TEXT NOT NULL, dimensions INTEGER NOT NULL, passage_tokens INTEGER NOT NULL) STRICT;
CREATE TABLE embedder(name TEXT NOT NULL, bytes BLOB NOT NULL) STRICT;
CREATE TABLE aspects(
  number INTEGER PRIMARY KEY, instruction TEXT NOT NULL UNIQUE, backlog INTEGER NOT NULL) STRICT;

CREATE TABLE rows(
  number INTEGER PRIMARY KEY AUTOINCREMENT, source TEXT NOT NULL, id TEXT NOT NULL,
  digest TEXT NOT NULL, text TEXT NOT NULL, UNIQUE(source, id)) STRICT;
CREATE INDEX rows_by_id ON rows(id);
CREATE TABLE cells(
  row INTEGER, name TEXT, value TEXT NOT NULL, PRIMARY KEY(row, name)) STRICT, WITHOUT ROWID;
CREATE INDEX cells_by_value ON cells(name, value);
CREATE TABLE files(source TEXT PRIMARY KEY, path BLOB NOT NULL) STRICT, WITHOUT ROWID;

CREATE TABLE passages(
  slot INTEGER PRIMARY KEY, row INTEGER NOT NULL, start INTEGER NOT NULL, stop INTEGER NOT NULL
) STRICT;
CREATE INDEX passages_by_row ON passages(row, start);
CREATE TABLE free_slots(slot INTEGER PRIMARY KEY) STRICT;
CREATE TABLE blocks(
  aspect INTEGER NOT NULL, position INTEGER NOT NULL, digest TEXT NOT NULL, rows BLOB NOT NULL,
  vectors BLOB NOT NULL) STRICT;
CREATE INDEX blocks_by_position ON blocks(aspect, position, digest);
)sql";

// A new index and a migrated one get the same schema from this script.
constexpr const char* format_2_tables = R"sql(
PRAGMA user_version = 2;
ALTER TABLE settings ADD needs_instruction_model INTEGER NOT NULL DEFAULT 0;
ALTER TABLE settings ADD revision TEXT NOT NULL DEFAULT '';
CREATE TABLE instruction_model(fingerprint TEXT NOT NULL, dimensions INTEGER NOT NULL) STRICT;
ALTER TABLE embedder ADD model INTEGER NOT NULL DEFAULT 0;
ALTER TABLE aspects ADD model INTEGER NOT NULL DEFAULT 0;

CREATE TABLE documents(row INTEGER PRIMARY KEY, markup_digest TEXT NOT NULL) STRICT;
ALTER TABLE passages ADD digest TEXT NOT NULL DEFAULT '';
ALTER TABLE passages ADD heading TEXT NOT NULL DEFAULT '';
ALTER TABLE passages ADD start_line INTEGER NOT NULL DEFAULT 0;
ALTER TABLE passages ADD end_line INTEGER NOT NULL DEFAULT 0;
CREATE INDEX passages_by_digest ON passages(digest);
CREATE TABLE keyword_blocks(
  position INTEGER PRIMARY KEY, digest TEXT NOT NULL, slots BLOB NOT NULL, terms BLOB NOT NULL,
  offsets BLOB NOT NULL, postings BLOB NOT NULL) STRICT;

CREATE TABLE IF NOT EXISTS source_settings(
  source TEXT PRIMARY KEY, file TEXT NOT NULL, digest TEXT NOT NULL, options TEXT NOT NULL,
  last_row_id INTEGER NOT NULL, sheet TEXT NOT NULL) STRICT, WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS directories(
  name TEXT PRIMARY KEY, path BLOB NOT NULL UNIQUE, options TEXT NOT NULL) STRICT, WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS repeated_columns(
  source TEXT, name TEXT, header TEXT NOT NULL, PRIMARY KEY(source, name)) STRICT, WITHOUT ROWID;
)sql";

}  // namespace

std::optional<Settings> read_settings(Database& database) {
  // Uses one statement, because another indexer may be creating the tables.
  Statement header = database.select(R"sql(
      SELECT application_id, user_version, (SELECT count(*) FROM sqlite_schema)
      FROM pragma_application_id, pragma_user_version)sql");
  header.step();
  if (header.get_integer(0) == 0 && header.get_integer(2) == 0) return std::nullopt;
  if (header.get_integer(0) != application_id) {
    fail("{} is a database, but not a forevec index: choose another file", database.name());
  }
  if (header.get_integer(1) > format_version) {
    fail("{} is an index of format {}, but this forevec reads format {}: upgrade forevec",
         database.name(), header.get_integer(1), format_version);
  }

  Statement statement = database.select(
      header.get_integer(1) == 1 ? "SELECT fingerprint, dimensions, passage_tokens, 0 FROM settings"
                                 : "SELECT fingerprint, dimensions, passage_tokens, "
                                   "needs_instruction_model FROM settings");
  if (!statement.step()) database.throw_corruption_error();
  Settings settings{statement.get_text(0), static_cast<int>(statement.get_integer(1)),
                    static_cast<int>(statement.get_integer(2)), statement.get_integer(3) != 0};
  if (settings.dimensions <= 0 || settings.passage_tokens <= 0) database.throw_corruption_error();
  return settings;
}

// With auto_vacuum the file shrinks after deletions, and SQLite can seek within a blob.
void set_page_layout(Database& database) {
  database.execute("PRAGMA page_size = 8192; PRAGMA auto_vacuum = FULL");
}

void create_tables(Database& database, const Settings& settings) {
  database.execute(
      fmt::format("PRAGMA application_id = {}; {}", application_id, schema_sql).c_str());
  add_format_2_tables(database);
  database.run("INSERT INTO settings VALUES (?, ?, ?, ?, '')", settings.fingerprint,
               settings.dimensions, settings.passage_tokens, settings.needs_instruction_model);
}

int read_format_version(Database& database) {
  return static_cast<int>(*database.select_integer("PRAGMA user_version"));
}

void add_format_2_tables(Database& database) { database.execute(format_2_tables); }

bool has_optional_tables(Database& database) {
  return database.select("SELECT 1 FROM sqlite_schema WHERE name = 'source_settings'").step();
}

// Format 1 stores no revision. There a change to a row changes its number, and so its block.
std::string read_revision(Database& database) {
  Statement statement =
      database.select(read_format_version(database) == 1 ? R"sql(
      SELECT (SELECT count(*) FROM rows) || (SELECT coalesce(group_concat(digest), '') FROM blocks))sql"
                                                         : "SELECT revision FROM settings");
  if (!statement.step()) database.throw_corruption_error();
  return compute_digest(statement.get_bytes(0));
}

std::optional<ModelRecord> read_model_record(Database& database, ModelRole role) {
  if (role == ModelRole::instruction && read_format_version(database) == 1) return std::nullopt;
  Statement statement = database.select(
      role == ModelRole::base ? "SELECT fingerprint, dimensions FROM settings"
                              : "SELECT fingerprint, dimensions FROM instruction_model");
  if (!statement.step()) return std::nullopt;
  ModelRecord record{statement.get_text(0), static_cast<int>(statement.get_integer(1))};
  if (record.dimensions <= 0) database.throw_corruption_error();
  return record;
}

std::vector<Aspect> read_aspects(Database& database) {
  Statement statement = database.select(
      read_format_version(database) == 1
          ? "SELECT number, instruction, backlog, 0 FROM aspects ORDER BY number"
          : "SELECT number, instruction, backlog, model FROM aspects ORDER BY number");
  std::vector<Aspect> aspects;
  while (statement.step()) {
    const ModelRole role = statement.get_integer(3) == 0 ? ModelRole::base : ModelRole::instruction;
    const std::optional<ModelRecord> model = read_model_record(database, role);
    if (!model) database.throw_corruption_error();
    aspects.emplace_back(statement.get_integer(0), statement.get_text(1), statement.get_integer(2),
                         role, model->dimensions);
  }
  if (aspects.empty()) database.throw_corruption_error();
  return aspects;
}

std::map<std::string, std::string> read_columns(Database& database, std::int64_t row_id) {
  Statement cells = database.select("SELECT name, value FROM cells WHERE row = ?", row_id);
  std::map<std::string, std::string> columns;
  while (cells.step()) columns.emplace(cells.get_text(0), cells.get_text(1));
  return columns;
}

std::string read_markup_digest(Database& database, std::int64_t row_id) {
  if (read_format_version(database) == 1) return "";
  Statement statement =
      database.select("SELECT markup_digest FROM documents WHERE row = ?", row_id);
  return statement.step() ? statement.get_text(0) : "";
}

std::int64_t count_rows(Database& database) {
  return *database.select_integer("SELECT count(*) FROM rows");
}

std::int64_t count_passages(Database& database) {
  return *database.select_integer("SELECT count(*) FROM passages");
}

bool has_row(Database& database, std::int64_t row_id) {
  return database.select("SELECT 1 FROM rows WHERE number = ?", row_id).step();
}

StoredRow read_row(Database& database, std::int64_t row_id) {
  Statement row =
      database.select("SELECT id, text, source, digest FROM rows WHERE number = ?", row_id);
  if (!row.step()) database.throw_corruption_error();
  StoredRow stored_row{
      {row.get_text(0), row.get_text(1), row.get_text(2), read_columns(database, row_id)}};
  if (compute_digest(stored_row.row.text) != row.get_text(3)) database.throw_corruption_error();

  Statement passages = database.select(
      read_format_version(database) == 1
          ? "SELECT slot, start, stop, '', 0, 0 FROM passages WHERE row = ? ORDER BY start"
          : R"sql(SELECT slot, start, stop, heading, start_line, end_line FROM passages
                  WHERE row = ? ORDER BY start)sql",
      row_id);
  while (passages.step()) {
    const ByteRange range(passages.get_integer(1), passages.get_integer(2));
    if (passages.get_integer(0) < 0 || range.begin >= range.end ||
        range.end > stored_row.row.text.size()) {
      database.throw_corruption_error();
    }
    stored_row.slots.push_back(passages.get_integer(0));
    stored_row.passages.emplace_back(range, passages.get_text(3),
                                     static_cast<int>(passages.get_integer(4)),
                                     static_cast<int>(passages.get_integer(5)));
  }
  return stored_row;
}

std::int64_t find_row(Database& database, const std::string& id,
                      const std::optional<std::string>& source) {
  constexpr const char* exact_match_sql = "SELECT number FROM rows WHERE source = ? AND id = ?";
  if (const auto row_id =
          source ? database.select_integer(exact_match_sql, *source, id) : std::nullopt) {
    return *row_id;
  }
  // A workbook's name matches any of its sheets.
  Statement rows =
      database.select("SELECT number, source FROM rows WHERE id = ? AND instr(source, ?) = 1", id,
                      source ? *source + sheet_separator : "");
  if (!rows.step()) {
    fail("{} has no row with the id {:?}{}", database.name(), id,
         source ? fmt::format(" in the source {:?}", *source) : "");
  }
  const std::int64_t row_id = rows.get_integer(0);
  if (const std::string first_source = rows.get_text(1); rows.step()) {
    fail("the sources {:?} and {:?} both have a row with the id {:?}: choose one with --source",
         first_source, rows.get_text(1), id);
  }
  return row_id;
}

RowMask make_row_mask(Database& database, bool is_selected) {
  return RowMask(*database.select_integer("SELECT coalesce(max(number), 0) + 1 FROM rows"),
                 is_selected);
}

std::vector<std::int64_t> collect_integers(Statement statement) {
  std::vector<std::int64_t> values;
  while (statement.step()) values.push_back(statement.get_integer(0));
  return values;
}

}  // namespace forevec::search
