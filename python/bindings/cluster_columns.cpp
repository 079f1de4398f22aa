#include "cluster_columns.h"

#include <algorithm>
#include <ranges>
#include <utility>

namespace forevec::python {

InputTable pop_input_table(const nb::list& texts, KeywordArguments& keywords) {
  InputTable table{.texts = read_texts(texts)};
  keywords.pop_into("ids", table.ids);
  std::vector<std::vector<std::string>> columns;
  for (const auto [name, values] : nb::cast<nb::dict>(keywords.pop("columns"))) {
    read_value(name, "a name in columns", table.columns.emplace_back());
    read_value(values, "columns", columns.emplace_back());
  }
  if (!std::ranges::contains(columns, table.texts)) {
    table.columns.insert(table.columns.begin(), "text");
    columns.insert(columns.begin(), table.texts);
  }
  table.cells.resize(table.texts.size());
  for (std::size_t column = 0; column < columns.size(); ++column) {
    for (const auto [cells, value] : std::views::zip(table.cells, columns[column])) {
      cells.push_back({.text = std::move(value), .column = column});
    }
  }
  return table;
}

Grouping restore_filtered_rows(Grouping grouping, const ClusterInput& input,
                               std::size_t row_count) {
  const auto scatter_values = [&]<class Value>(std::vector<Value>& values, const Value& fill) {
    std::vector<Value> scattered(row_count, fill);
    for (const auto [row_index, value] : std::views::zip(input.row_indices, values)) {
      scattered[row_index] = std::move(value);
    }
    values = std::move(scattered);
  };
  scatter_values(grouping.clusters, Grouping::none);
  scatter_values(grouping.subclusters, Grouping::none);
  scatter_values(grouping.second_clusters, Grouping::none);
  scatter_values(grouping.confidences, 0.0F);
  scatter_values(grouping.answers, {});

  const auto restore_indices = [&](std::vector<int>& indices) {
    for (int& index : indices) index = static_cast<int>(input.row_indices[index]);
  };
  for (Group& group : grouping.groups) {
    restore_indices(group.examples);
    for (Subcluster& subcluster : group.subclusters) restore_indices(subcluster.examples);
  }
  return grouping;
}

nb::list list_breakdown_rows(const Grouping& grouping, const ClusterInput& input) {
  nb::list rows;
  for (const CategoricalColumn& column : input.breakdown_columns) {
    for (const auto& [value_index, cluster, count, share] : compute_breakdown(grouping, column)) {
      const std::string& value = column.values[value_index];
      const nb::dict row;
      row["column"] = to_python_string(column.name);
      row["value"] = value.empty() ? nb::none() : to_python_string(value);
      row["cluster"] = cluster;
      row["cluster_name"] = to_python_string(grouping.groups[cluster].name);
      row["count"] = count;
      row["share"] = share;
      rows.append(row);
    }
  }
  return rows;
}

}  // namespace forevec::python
