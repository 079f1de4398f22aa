#include "search/database.h"

#include <sqlite3.h>

#include <system_error>
#include <utility>

#include "base/fail.h"

namespace forevec::search {
namespace {

constexpr int busy_timeout_minutes = 10;

}  // namespace

Statement::Statement(Database& database, const char* sql)
    : database_(database), sql_(sql), handle_(nullptr, sqlite3_finalize) {
  if (auto cache_entry = database.statement_cache_.extract(sql)) {
    handle_ = std::move(cache_entry.mapped());
    return;
  }
  sqlite3_stmt* prepared_statement = nullptr;
  database.check_status(
      sqlite3_prepare_v2(database.handle_.get(), sql, -1, &prepared_statement, nullptr));
  handle_.reset(prepared_statement);
}

Statement::~Statement() {
  if (!handle_) return;
  sqlite3_reset(handle_.get());
  database_.statement_cache_.emplace(sql_, std::move(handle_));
}

void Statement::bind(std::int64_t value) {
  database_.check_status(sqlite3_bind_int64(handle_.get(), ++bound_parameter_count_, value));
}

void Statement::bind(std::string_view text) {
  const char* start = text.empty() ? "" : text.data();  // A null pointer would bind NULL.
  database_.check_status(sqlite3_bind_text64(handle_.get(), ++bound_parameter_count_, start,
                                             text.size(), SQLITE_TRANSIENT, SQLITE_UTF8));
}

void Statement::bind(std::span<const std::byte> bytes) {
  const void* start = bytes.empty() ? static_cast<const void*>("") : bytes.data();
  database_.check_status(sqlite3_bind_blob64(handle_.get(), ++bound_parameter_count_, start,
                                             bytes.size(), SQLITE_TRANSIENT));
}

bool Statement::step() { return database_.check_status(sqlite3_step(handle_.get())) == SQLITE_ROW; }

std::int64_t Statement::get_integer(int column) const {
  return sqlite3_column_int64(handle_.get(), column);
}

std::string Statement::get_text(int column) const {
  const std::span<const std::byte> value = get_bytes(column);
  return std::string(std::string_view(reinterpret_cast<const char*>(value.data()), value.size()));
}

std::span<const std::byte> Statement::get_bytes(int column) const {
  const auto* start = static_cast<const std::byte*>(sqlite3_column_blob(handle_.get(), column));
  return {start, static_cast<std::size_t>(sqlite3_column_bytes(handle_.get(), column))};
}

Database::Database() : name_("a temporary file (see TMPDIR)"), handle_(nullptr, sqlite3_close) {
  open("", SQLITE_OPEN_CREATE);
}

// Uses the absolute path, because SQLite treats names such as ":memory:" specially.
Database::Database(const std::filesystem::path& path, bool create_if_missing)
    : name_(path), handle_(nullptr, sqlite3_close) {
  open(std::filesystem::absolute(path).c_str(), create_if_missing ? SQLITE_OPEN_CREATE : 0);
}

// SQLite opens a write-protected file read-only.
void Database::open(const char* path, int flags) {
  sqlite3* raw_handle = nullptr;
  const int status = sqlite3_open_v2(path, &raw_handle,
                                     flags | SQLITE_OPEN_READWRITE | SQLITE_OPEN_NOMUTEX, nullptr);
  handle_.reset(raw_handle);
  check_status(status);
  sqlite3_busy_timeout(raw_handle, busy_timeout_minutes * 60'000);
  // Disables SQL embedded in the schema, because the file may be untrusted.
  for (const int feature : {SQLITE_DBCONFIG_TRUSTED_SCHEMA, SQLITE_DBCONFIG_ENABLE_TRIGGER,
                            SQLITE_DBCONFIG_ENABLE_VIEW}) {
    check_status(sqlite3_db_config(raw_handle, feature, 0, nullptr));
  }
}

void Database::execute(const char* script) {
  check_status(sqlite3_exec(handle_.get(), script, nullptr, nullptr, nullptr));
}

// One index seek for each value, where DISTINCT would scan every row.
std::vector<std::string> Database::list_distinct_values(const char* table, const char* column) {
  const auto sql = generated_sql_.insert(fmt::format(R"sql(
      WITH RECURSIVE items(item) AS (
        SELECT min({1}) FROM {0}
        UNION ALL
        SELECT (SELECT min({1}) FROM {0} WHERE {1} > items.item) FROM items WHERE item IS NOT NULL)
      SELECT item FROM items WHERE item IS NOT NULL)sql",
                                                     table, column));
  std::vector<std::string> values;
  for (Statement statement = select(sql.first->c_str()); statement.step();) {
    values.push_back(statement.get_text(0));
  }
  return values;
}

std::int64_t Database::get_last_insert_rowid() const {
  return sqlite3_last_insert_rowid(handle_.get());
}

void Database::read_blob(const char* table, const char* column, std::int64_t rowid, int offset,
                         std::span<std::byte> bytes) {
  sqlite3_blob* raw_handle = nullptr;
  check_status(sqlite3_blob_open(handle_.get(), "main", table, column, rowid, 0, &raw_handle));
  const std::unique_ptr<sqlite3_blob, int (*)(sqlite3_blob*)> blob(raw_handle, sqlite3_blob_close);
  if (std::cmp_greater(offset + bytes.size(), sqlite3_blob_bytes(raw_handle)))
    throw_corruption_error();
  check_status(sqlite3_blob_read(raw_handle, bytes.data(), static_cast<int>(bytes.size()), offset));
}

void Database::throw_corruption_error() const {
  fail("{} is corrupt: restore a copy, or delete it and index again", name_);
}

int Database::check_status(int status) const {
  const auto get_system_error = [&] {
    return std::generic_category().message(sqlite3_system_errno(handle_.get()));
  };
  switch (status) {
    case SQLITE_OK:
    case SQLITE_ROW:
    case SQLITE_DONE:
      return status;
    case SQLITE_NOTADB:
      fail("{} is not a forevec index: choose another file", name_);
    case SQLITE_CORRUPT:
      throw_corruption_error();
    case SQLITE_CANTOPEN:
      fail("cannot open {}: {}", name_, get_system_error());
    case SQLITE_READONLY:
      fail("cannot write {}: it or its directory is write-protected", name_);
    case SQLITE_FULL:
      fail<Error>("cannot write {}: the disk is full; free some space and run this again", name_);
    case SQLITE_IOERR:
      fail<Error>("cannot read or write {}: {}", name_, get_system_error());
    case SQLITE_BUSY:
      fail<Error>("another program has locked {} for {} minutes", name_, busy_timeout_minutes);
    default:
      fail<Error>("{}: {}", name_, sqlite3_errmsg(handle_.get()));
  }
}

Transaction::Transaction(Database& database, Kind kind) : database_(database) {
  database.execute(kind == Kind::write ? "BEGIN IMMEDIATE" : "BEGIN");
}

// ROLLBACK fails harmlessly after a commit or an automatic rollback.
Transaction::~Transaction() {
  sqlite3_exec(database_.handle_.get(), "ROLLBACK", nullptr, nullptr, nullptr);
}

void Transaction::commit() { database_.execute("COMMIT"); }

}  // namespace forevec::search
