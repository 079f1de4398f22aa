#include "cluster/cluster_input.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <ranges>
#include <utility>

#include "base/fail.h"
#include "filter/filter.h"
#include "io/columns.h"

namespace forevec {
namespace {

struct ColumnValues {
  std::string name;                            // In the input's letter case.
  std::vector<std::vector<std::string>> rows;  // Several values if the column repeats.
};

// `purpose` completes the error message for a missing column.
ColumnValues read_column(const InputTable& table, const std::string& name,
                         std::string_view purpose) {
  ColumnSelector selector(table.columns, name, table.row_path);
  ColumnValues column{.name = name};
  for (const std::vector<Cell>& cells : table.cells) {
    std::vector<std::string>& values = column.rows.emplace_back();
    for (Cell& cell : selector.select_cells(cells)) {
      if (selector.selects_entire_column(cell.column)) column.name = table.columns[cell.column];
      values.push_back(std::move(cell.text));
    }
  }
  if (!selector.was_found()) {
    fail("there is no column {:?} to {}; the input has {}", name, purpose,
         table.columns | std::views::take(40));
  }
  return column;
}

std::vector<ColumnFilter> parse_filters(const InputTable& table, const ColumnOptions& options) {
  std::vector<Condition> conditions;
  for (const std::string& expression : options.where) {
    Condition& condition = conditions.emplace_back(parse_condition(expression));
    condition.column = read_column(table, condition.column, "filter on").name;
  }
  return combine_conditions(conditions, parse_date_order(options.date_order));
}

std::vector<std::size_t> find_matching_rows(const InputTable& table,
                                            std::span<const ColumnFilter> filters,
                                            DateOrder date_order) {
  auto row_indices = std::views::iota(0UZ, table.texts.size()) | std::ranges::to<std::vector>();
  for (const ColumnFilter& filter : filters) {
    const std::vector<bool> matches =
        match_rows(filter, read_column(table, filter.column, "filter on").rows, date_order);
    std::erase_if(row_indices, [&](std::size_t row_index) { return !matches[row_index]; });
  }
  return row_indices;
}

// Each row's first date that no filter excludes.
std::vector<std::string> get_dates(const ColumnValues& column,
                                   std::span<const ColumnFilter> filters) {
  const auto filter = std::ranges::find(filters, column.name, &ColumnFilter::column);
  const auto is_usable = [&](const std::string& value) {
    return !value.empty() && (filter == filters.end() ||
                              !std::ranges::contains(filter->excluded_values, trim_spaces(value)));
  };
  std::vector<std::string> dates;
  for (const std::vector<std::string>& values : column.rows) {
    const auto date = std::ranges::find_if(values, is_usable);
    dates.push_back(date == values.end() ? "" : *date);
  }
  return dates;
}

template <class Value>
std::vector<Value> gather_rows(std::vector<Value> values, std::span<const std::size_t> indices) {
  std::vector<Value> gathered;
  for (const std::size_t index : indices) gathered.push_back(std::move(values[index]));
  return gathered;
}

}  // namespace

ClusterInput make_cluster_input(std::string title, InputTable table, const ColumnOptions& options) {
  if (options.period && !options.time) fail("--period needs --time COLUMN");
  const DateOrder date_order = parse_date_order(options.date_order);
  const std::vector<ColumnFilter> filters = parse_filters(table, options);
  ClusterInput input{.title = std::move(title),
                     .filter_expressions = options.where,
                     .row_indices = find_matching_rows(table, filters, date_order)};
  if (input.row_indices.empty() && !filters.empty()) {
    fail("none of the {} rows matches {}", table.texts.size(),
         fmt::format("{:?}", fmt::join(options.where, " and ")));
  }

  std::vector<std::string> added_names;
  const auto add_column = [&](std::vector<CategoricalColumn>& columns, ColumnValues column) {
    if (std::ranges::contains(added_names, column.name)) return;
    added_names.push_back(column.name);
    columns.push_back(
        categorize_values(column.name, gather_rows(std::move(column.rows), input.row_indices)));
  };
  for (const std::string& name : options.by) {
    add_column(input.breakdown_columns, read_column(table, name, "break down by"));
  }
  if (options.time) {
    // The rows that a filter removes may be those that show the date order.
    ColumnValues column = read_column(table, *options.time, "read dates from");
    std::vector<double> times =
        parse_column(column.name, get_dates(column, filters), ValueType::date, date_order);
    input.breakdown_columns.push_back(categorize_times(
        column.name, gather_rows(std::move(times), input.row_indices), options.period));
    add_column(input.shown_columns, std::move(column));
  }
  for (const std::string& name : options.shown) {
    add_column(input.shown_columns, read_column(table, name, "show"));
  }
  input.table = select_rows(std::move(table), input.row_indices);
  return input;
}

}  // namespace forevec
