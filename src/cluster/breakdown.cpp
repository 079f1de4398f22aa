#include "cluster/breakdown.h"

#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <map>
#include <ranges>
#include <utility>

#include "base/fail.h"
#include "filter/values.h"

namespace forevec {
namespace {

constexpr int max_automatic_period_count = 26;
constexpr int max_period_count = 4000;
constexpr int epoch_weekday = 3;  // 1970-01-01 was three days after a Monday.

std::chrono::year_month_day get_calendar_date(int day_index) {
  return std::chrono::sys_days(std::chrono::days(day_index));
}

// Consecutive periods have consecutive indices.
int get_period_index(double time, Period period) {
  const int day_index = static_cast<int>(std::floor(time / 86'400));
  if (period == Period::day) return day_index;
  if (period == Period::week)
    return static_cast<int>(std::floor((day_index + epoch_weekday) / 7.0));
  const std::chrono::year_month_day date = get_calendar_date(day_index);
  const int month_index = 12 * int{date.year()} + static_cast<int>(unsigned{date.month()}) - 1;
  if (period == Period::month) return month_index;
  return period == Period::quarter ? month_index / 3 : month_index / 12;
}

// A week is named by its Monday.
std::string format_period(int index, Period period) {
  if (period == Period::year) return fmt::format("{:04}", index);
  if (period == Period::quarter) return fmt::format("{:04}-Q{}", index / 4, index % 4 + 1);
  if (period == Period::month) return fmt::format("{:04}-{:02}", index / 12, index % 12 + 1);
  const auto date = get_calendar_date(period == Period::week ? 7 * index - epoch_weekday : index);
  return fmt::format("{:04}-{:02}-{:02}", int{date.year()}, unsigned{date.month()},
                     unsigned{date.day()});
}

}  // namespace

CategoricalColumn categorize_values(std::string name,
                                    std::span<const std::vector<std::string>> rows) {
  std::vector<std::vector<std::string_view>> row_values;
  std::map<std::string_view, int> counts;
  for (const std::vector<std::string>& row : rows) {
    std::vector<std::string_view>& values = row_values.emplace_back();
    for (const std::string_view value : row | std::views::transform(trim_spaces)) {
      if (!value.empty() && !std::ranges::contains(values, value)) values.push_back(value);
    }
    if (values.empty()) values.emplace_back();
    for (const std::string_view value : values) ++counts[value];
  }

  std::vector<std::pair<std::string_view, int>> entries(counts.begin(), counts.end());
  std::ranges::stable_sort(entries, std::greater{}, [](const auto& entry) {
    return entry.first.empty() ? 0 : entry.second;
  });
  CategoricalColumn column{.name = std::move(name)};
  std::map<std::string_view, int> indices;
  for (const std::string_view value : entries | std::views::keys) {
    indices[value] = static_cast<int>(column.values.size());
    column.values.emplace_back(value);
  }
  for (const std::vector<std::string_view>& values : row_values) {
    std::vector<int>& row_indices = column.value_indices.emplace_back();
    for (const std::string_view value : values) row_indices.push_back(indices[value]);
  }
  return column;
}

CategoricalColumn categorize_times(std::string name, std::span<const double> times,
                                   std::optional<Period> period) {
  auto known_times = times | std::views::filter([](double time) { return !std::isnan(time); });
  if (known_times.empty()) fail("the column {:?} has no date in any row", name);
  const auto [earliest, latest] = std::ranges::minmax(known_times);
  const auto count_periods = [&](Period unit) {
    return get_period_index(latest, unit) - get_period_index(earliest, unit) + 1;
  };
  if (!period) {
    period = Period::day;
    while (period != Period::year && count_periods(*period) > max_automatic_period_count) {
      period = static_cast<Period>(std::to_underlying(*period) + 1);
    }
  }
  const int period_count = count_periods(*period);
  if (period_count > max_period_count) {
    const auto format_day = [](double time) {
      return format_period(get_period_index(time, Period::day), Period::day);
    };
    fail(
        "the column {:?} ranges from {} to {}, which is {} periods, over the limit of {}; choose a "
        "longer --period, or fewer dates with --where",
        name, format_day(earliest), format_day(latest), period_count, max_period_count);
  }

  CategoricalColumn column{.name = std::move(name), .period = period};
  const int first_index = get_period_index(earliest, *period);
  for (int offset = 0; offset < period_count; ++offset) {
    column.values.push_back(format_period(first_index + offset, *period));
  }
  for (const double time : times) {
    if (std::isnan(time)) column.values.resize(period_count + 1);
    column.value_indices.push_back(
        {std::isnan(time) ? period_count : get_period_index(time, *period) - first_index});
  }
  return column;
}

CategoricalColumn categorize_dates(std::string name, std::span<const std::string> dates,
                                   std::optional<Period> period, std::string_view date_order) {
  const std::vector<double> times =
      parse_column(name, dates, ValueType::date, parse_date_order(date_order));
  return categorize_times(std::move(name), times, period);
}

std::vector<BreakdownCount> compute_breakdown(const Grouping& grouping,
                                              const CategoricalColumn& column) {
  if (column.value_indices.size() != grouping.clusters.size()) {
    fail("the column {:?} has {} rows, but there are {} texts", column.name,
         column.value_indices.size(), grouping.clusters.size());
  }
  std::vector<std::map<int, int>> counts(column.values.size());
  std::vector<int> totals(column.values.size());
  for (const auto [cluster, indices] : std::views::zip(grouping.clusters, column.value_indices)) {
    if (cluster == Grouping::none) continue;
    for (const int value_index : indices) {
      ++counts.at(value_index)[cluster];
      ++totals[value_index];
    }
  }

  std::vector<BreakdownCount> breakdown;
  for (int value_index = 0; value_index < std::ssize(counts); ++value_index) {
    for (int cluster = 0; column.period && cluster < std::ssize(grouping.groups); ++cluster) {
      if (!grouping.groups[cluster].merged_into) counts[value_index].try_emplace(cluster);
    }
    for (const auto [cluster, count] : counts[value_index]) {
      breakdown.push_back(
          {value_index, cluster, count, static_cast<double>(count) / totals[value_index]});
    }
  }
  return breakdown;
}

}  // namespace forevec
