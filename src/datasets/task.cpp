#include "datasets/task.h"

#include <fmt/format.h>

#include <algorithm>

namespace forevec {

int Task::add_input(Input input, const std::string& source_location) {
  const int row = static_cast<int>(inputs.size());
  return inputs.try_emplace(std::move(input), InputLocation{row, source_location})
      .first->second.row;
}

void Task::add_comparison(int anchor, const std::vector<int>& positives,
                          const std::vector<int>& negatives) {
  if (positives.empty() || negatives.empty()) return;
  Comparison& comparison = comparisons.emplace_back();
  for (const int row : positives) comparison.pairs.push_back({anchor, row});
  for (const int row : negatives) comparison.pairs.push_back({anchor, row});
  comparison.gold.assign(positives.size(), 1);
  comparison.gold.resize(comparison.pairs.size());
}

bool Task::has_instructions() const {
  return std::ranges::any_of(inputs,
                             [](const auto& entry) { return !entry.first.instruction.empty(); });
}

void Task::report_skipped_rows(std::size_t row_count, std::string_view reason) {
  if (row_count == 0) return;
  notes.push_back(
      fmt::format("left out {} row{} {}", row_count, row_count == 1 ? "" : "s", reason));
}

}  // namespace forevec
