// Similarity, pair classification and triplet tasks.

#include <algorithm>
#include <array>

#include "base/fail.h"
#include "eval/metrics.h"
#include "eval/task_readers.h"
#include "ffi/unicode.h"
#include "math/vectors.h"

namespace forevec {
namespace {

// Returns exactly 1 for identical rows, so that rounding error does not break their ties.
double compute_cosine(const Matrix& vectors, int left_row, int right_row) {
  return left_row == right_row ? 1 : dot(vectors.row(left_row), vectors.row(right_row));
}

double parse_binary_label(const Record& record) {
  const std::string label = normalize_label(record.get_required_text("label"));
  if (label == "1" || label == "1.0" || label == "true") return 1;
  if (label == "0" || label == "0.0" || label == "false") return 0;
  fail("{} has the label \"{:.40}\", but a pair's is 0 or 1; call a graded column \"score\"",
       record.source_location, record.get_text("label"));
}

}  // namespace

Scorer read_pairs(Task& task, Records& records, const TaskOptions& options) {
  const bool is_graded = records.has_column_named("score") || !records.has_column_named("label");
  const std::string column = is_graded ? "score" : "label";
  task.kind = is_graded ? "similarity" : "pair-classification";

  std::vector<std::array<int, 2>> pairs;
  std::vector<double> gold;
  for (const Record& record :
       sample_rows(records.read({"sentence1", "sentence2", column}, {"instruction"}), options)) {
    const auto add_input = [&](std::string_view text_column) {
      return task.add_input({record.get_required_text(text_column), record.get_text("instruction")},
                            record.source_location);
    };
    pairs.push_back({add_input("sentence1"), add_input("sentence2")});
    gold.push_back(is_graded ? record.get_number(column) : parse_binary_label(record));
  }
  const std::string name = describe_sample(records.name(), options);
  if (std::ranges::min(gold) == std::ranges::max(gold)) {
    fail("{} has the same {} ({}) for every pair, so there is nothing to rank", name, column,
         gold.front());
  }
  if (options.tuning_split == Split::fitting) task.comparisons.push_back({pairs, gold});

  return [=](const Matrix& vectors) -> Scores {
    std::vector<double> cosines;
    for (const auto& [left_row, right_row] : pairs)
      cosines.push_back(compute_cosine(vectors, left_row, right_row));
    const auto metric = is_graded ? compute_spearman : compute_average_precision;
    const auto estimate = run_bootstrap(pairs.size(), [&](std::span<const int> indices) {
      return metric(gather_values(cosines, indices), gather_values(gold, indices));
    });
    if (!estimate) fail("{} gets the same cosine for every pair, so there is no correlation", name);
    return {is_graded ? "spearman" : "average_precision", *estimate};
  };
}

Scorer read_triplets(Task& task, Records& records, const std::string& instruction,
                     const TaskOptions& options) {
  task.kind = "triplets";
  std::vector<std::array<int, 3>> triplets;
  for (const Record& record :
       sample_rows(records.read({"anchor", "positive", "negative"}), options)) {
    const auto add_input = [&](std::string_view column) {
      return task.add_input({record.get_required_text(column), instruction},
                            record.source_location);
    };
    triplets.push_back({add_input("anchor"), add_input("positive"), add_input("negative")});
    if (options.tuning_split != Split::fitting) continue;
    const auto [anchor, positive, negative] = triplets.back();
    task.add_comparison(anchor, {positive}, {negative});
  }

  return [=](const Matrix& vectors) -> Scores {
    std::vector<double> accuracies;
    for (const auto& [anchor, positive, negative] : triplets) {
      const bool is_correct =
          compute_cosine(vectors, anchor, positive) > compute_cosine(vectors, anchor, negative);
      accuracies.push_back(is_correct ? 1 : 0);
    }
    return {"triplet_accuracy", bootstrap_mean(accuracies)};
  };
}

}  // namespace forevec
