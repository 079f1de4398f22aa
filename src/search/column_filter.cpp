#include "search/column_filter.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <ranges>
#include <utility>

#include "base/fail.h"
#include "ffi/table.h"
#include "search/format.h"

namespace forevec::search {
namespace {

bool is_same_name(const std::string& first, const std::string& second) {
  return fold_column_name(first) == fold_column_name(second);
}

// The stored name that is exactly `name`, or else the first that differs only in case.
std::string resolve_name(Database& database, const std::vector<std::string>& stored_names,
                         const std::string& name) {
  if (std::ranges::contains(stored_names, name)) return name;
  for (const std::string& stored_name : stored_names) {
    if (is_same_name(stored_name, name)) return stored_name;
  }
  fail("{} has no column {:?} to filter on; it has {}", database.name(), name,
       stored_names.empty()
           ? "none"
           : fmt::format("{:?}", fmt::join(stored_names | std::views::take(40), ", ")));
}

// Returns the rows whose cell `name` equals `value`, ignoring surrounding spaces. Each part of the
// union is a range of the index on values: exact matches, which need no trim() for each cell, then
// cells with trailing spaces, then cells with leading spaces.
std::vector<std::int64_t> find_cells(Database& database, const std::string& name,
                                     const std::string& value) {
  return collect_integers(database.select(R"sql(
      SELECT row FROM cells WHERE name = ?1 AND value = ?2
      UNION ALL
      SELECT row FROM cells WHERE name = ?1 AND value > ?2 AND value < ?2 || '!'
        AND trim(value) = ?2
      UNION ALL
      SELECT row FROM cells WHERE name = ?1 AND value >= ' ' AND value < '!'
        AND trim(value) = ?2)sql",
                                          name, trim_spaces(value)));
}

// Calls `visit` with each stored name that holds values of the column `name`, and a predicate that
// returns whether a row's cell of that stored name is one of them.
template <class Visit>
void visit_stored_columns(Database& database, const std::string& name, const Visit& visit) {
  for (const std::string& variant : database.list_distinct_values("cells", "name")) {
    if (!is_same_name(variant, name)) continue;
    // Sources may differ in the case of a name. In a row that has `name` itself, only that counts.
    const auto has_no_exact_name = [&](std::int64_t row_id) {
      return variant == name || !database.select_integer(
                                    "SELECT 1 FROM cells WHERE row = ? AND name = ?", row_id, name);
    };
    visit(variant, has_no_exact_name);

    if (!has_optional_tables(database)) continue;
    Statement repeated_columns =
        database.select("SELECT DISTINCT name FROM repeated_columns WHERE header = ?", variant);
    while (repeated_columns.step()) {
      // In another source, the same name may be a distinct column.
      visit(repeated_columns.get_text(0), [&](std::int64_t row_id) {
        return has_no_exact_name(row_id) &&
               database.select_integer(R"sql(SELECT 1 FROM rows JOIN repeated_columns USING (source)
                                      WHERE number = ? AND name = ?)sql",
                                       row_id, repeated_columns.get_text(0));
      });
    }
  }
}

void set_row(Database& database, RowMask& mask, std::int64_t row_id, bool is_selected) {
  if (row_id < 0 || row_id >= std::ssize(mask)) database.throw_corruption_error();
  mask[row_id] = is_selected;
}

// Sets `mask` to `is_selected` for the rows that have one of `values` in `column`.
void mark_rows(Database& database, const std::string& column,
               const std::vector<std::string>& values, bool is_selected, RowMask& mask) {
  if (values.empty()) return;
  visit_stored_columns(database, column, [&](const std::string& name, const auto& is_in_column) {
    for (const std::string& value : values) {
      for (const std::int64_t row_id : find_cells(database, name, value)) {
        if (is_in_column(row_id)) set_row(database, mask, row_id, is_selected);
      }
    }
  });
}

ColumnCache::ParsedColumn read_parsed_column(Database& database, const ColumnFilter& filter,
                                             DateOrder date_order) {
  std::vector<std::string> values;                          // Distinct, within each stored name.
  std::vector<std::pair<std::int64_t, std::size_t>> cells;  // A row, and an index into `values`.
  visit_stored_columns(
      database, filter.column, [&](const std::string& name, const auto& is_in_column) {
        Statement statement = database.select(
            "SELECT row, trim(value) FROM cells WHERE name = ? ORDER BY value", name);
        while (statement.step()) {
          std::string value = statement.get_text(1);
          if (!is_in_column(statement.get_integer(0))) continue;
          if (std::ranges::contains(filter.excluded_values, value)) continue;
          if (values.empty() || values.back() != value) values.push_back(std::move(value));
          cells.emplace_back(statement.get_integer(0), values.size() - 1);
        }
      });
  const std::vector<double> numbers =
      parse_column(filter.column, values, filter.range->type, date_order);
  ColumnCache::ParsedColumn column;
  for (const auto& [row_id, value_index] : cells) column.emplace_back(row_id, numbers[value_index]);
  return column;
}

}  // namespace

std::shared_ptr<const ColumnCache::ParsedColumn> ColumnCache::get_column(
    Database& database, const std::string& revision, const ColumnFilter& filter,
    DateOrder date_order) {
  constexpr std::size_t max_column_count = 8;
  const std::string key =
      fmt::format("{:?} {} {} {}", filter.column, std::to_underlying(filter.range->type),
                  std::to_underlying(date_order), filter.excluded_values);
  const std::scoped_lock lock(mutex_);
  if (std::exchange(revision_, revision) != revision) columns_.clear();
  if (const auto cached = columns_.find(key); cached != columns_.end()) return cached->second;
  auto column = std::make_shared<ParsedColumn>(read_parsed_column(database, filter, date_order));
  if (columns_.size() == max_column_count) columns_.clear();
  return columns_[key] = std::move(column);
}

std::optional<RowMask> filter_rows(Database& database, ColumnCache& cache,
                                   const std::string& revision, const SearchRequest& request) {
  const DateOrder date_order = parse_date_order(request.date_order);
  if (request.where.empty() && request.filters.empty()) return std::nullopt;
  const std::vector<std::string> stored_names = database.list_distinct_values("cells", "name");
  std::optional<RowMask> mask;
  std::vector<Condition> conditions;
  for (const auto& [name, values] : request.where) {
    const std::string column = resolve_name(database, stored_names, name);
    if (values.empty()) mask = make_row_mask(database, false);
    for (const std::string& value : values)
      conditions.emplace_back(column, ComparisonOperator::equal, value);
  }
  for (const std::string& expression : request.filters) {
    Condition& condition = conditions.emplace_back(parse_condition(expression));
    condition.column = resolve_name(database, stored_names, condition.column);
  }

  for (const ColumnFilter& filter : combine_conditions(conditions, date_order)) {
    RowMask selected = make_row_mask(database, filter.included_values.empty());
    mark_rows(database, filter.column, filter.included_values, true, selected);
    mark_rows(database, filter.column, filter.excluded_values, false, selected);
    intersect_masks(mask, std::move(selected));
    if (!filter.range) continue;
    RowMask in_range = make_row_mask(database, false);
    const auto column = cache.get_column(database, revision, filter, date_order);
    for (const auto& [row_id, value] : *column) {
      if (filter.range->contains(value)) set_row(database, in_range, row_id, true);
    }
    intersect_masks(mask, std::move(in_range));
  }
  return mask;
}

}  // namespace forevec::search
