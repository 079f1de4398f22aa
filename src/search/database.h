#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <vector>

struct sqlite3;
struct sqlite3_stmt;

// A thin SQLite wrapper. Failures throw exceptions that name the database.
namespace forevec::search {

class Database;

// The blob that `Statement::read_array` converts back to `values`.
template <class T>
std::span<const std::byte> view_as_bytes(const std::vector<T>& values) {
  return std::as_bytes(std::span(values));
}

// A prepared statement with bound values. Must not outlive its database.
class Statement {
 public:
  Statement(Statement&&) = default;
  Statement& operator=(Statement&&) = delete;
  ~Statement();

  // Advances to the next row. Returns false if there is none.
  bool step();

  [[nodiscard]] std::int64_t get_integer(int column) const;
  [[nodiscard]] std::string get_text(int column) const;
  // Valid until the next step.
  [[nodiscard]] std::span<const std::byte> get_bytes(int column) const;

  // A blob as the array whose bytes it holds.
  template <class T>
  [[nodiscard]] std::vector<T> read_array(int column) const {
    std::vector<T> values(get_bytes(column).size() / sizeof(T));
    const auto target = std::as_writable_bytes(std::span(values));
    std::ranges::copy(get_bytes(column).first(target.size()), target.begin());
    return values;
  }

 private:
  friend Database;
  using Handle = std::unique_ptr<sqlite3_stmt, int (*)(sqlite3_stmt*)>;

  Statement(Database& database, const char* sql);
  void bind(std::int64_t value);
  void bind(std::string_view text);
  void bind(std::span<const std::byte> bytes);

  Database& database_;
  const char* sql_;
  Handle handle_;
  int bound_parameter_count_ = 0;
};

// An SQLite connection. Not thread-safe.
class Database {
 public:
  // Opens a private temporary database, which spills from memory to an unlinked file.
  Database();
  Database(const std::filesystem::path& path, bool create_if_missing);
  Database(const Database&) = delete;
  Database& operator=(const Database&) = delete;

  [[nodiscard]] const std::string& name() const { return name_; }

  // Runs SQL statements without parameters.
  void execute(const char* script);

  // `sql` must be a string literal: prepared statements are cached by its address.
  template <class... Values>
  [[nodiscard]] Statement select(const char* sql, const Values&... values) {
    Statement statement(*this, sql);
    (statement.bind(values), ...);
    return statement;
  }

  template <class... Values>
  void run(const char* sql, const Values&... values) {
    select(sql, values...).step();
  }

  // Returns the first column of the first row, or nullopt.
  template <class... Values>
  [[nodiscard]] std::optional<std::int64_t> select_integer(const char* sql,
                                                           const Values&... values) {
    Statement statement = select(sql, values...);
    return statement.step() ? std::optional(statement.get_integer(0)) : std::nullopt;
  }

  // In ascending order. `column` must be the first column of an index on `table`.
  [[nodiscard]] std::vector<std::string> list_distinct_values(const char* table,
                                                              const char* column);

  [[nodiscard]] std::int64_t get_last_insert_rowid() const;

  // Reads `bytes.size()` bytes at `offset` using incremental blob I/O.
  void read_blob(const char* table, const char* column, std::int64_t rowid, int offset,
                 std::span<std::byte> bytes);

  [[noreturn]] void throw_corruption_error() const;

 private:
  friend Statement;
  friend class Transaction;

  void open(const char* path, int flags);
  int check_status(int status) const;

  std::string name_;
  std::unique_ptr<sqlite3, int (*)(sqlite3*)> handle_;
  std::set<std::string> generated_sql_;  // Gives each text a stable address for the cache.
  std::map<const char*, Statement::Handle> statement_cache_;
};

// Provides a consistent snapshot and rolls back unless committed. It blocks other connections, so
// it must not stay open during inference.
class Transaction {
 public:
  enum class Kind : std::uint8_t { read, write };

  Transaction(Database& database, Kind kind);
  Transaction(const Transaction&) = delete;
  Transaction& operator=(const Transaction&) = delete;
  ~Transaction();

  void commit();

 private:
  Database& database_;
};

}  // namespace forevec::search
