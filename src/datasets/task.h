#pragma once

#include <array>
#include <compare>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <limits>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/matrix.h"
#include "ffi/table.h"
#include "forevec/embedder.h"
#include "math/statistics.h"

namespace forevec {

// The name of a label, facet or subtask, and the instruction that targets it.
struct Aspect {
  std::string name;
  std::string instruction;
};

// Tuning fits on one half of the sampled rows or queries and validates on the other.
enum class Split : std::uint8_t { fitting, held_out };

struct TaskOptions {
  std::string split = "test";
  std::size_t limit = std::numeric_limits<std::size_t>::max();  // Maximum rows or queries.
  std::vector<Aspect> aspects;       // Each task uses those that match its labels.
  std::vector<std::string> columns;  // Text columns, joined by a space. Default: "text".
  std::optional<std::string> label_column;
  TableOptions table;
  std::optional<Format> format;
  std::optional<Split> tuning_split;
};

// The text, instruction and role of one embedding.
struct Input {
  std::string text;
  std::string instruction;
  std::optional<Role> role;  // nullopt in symmetric tasks.

  auto operator<=>(const Input&) const = default;
};

struct InputLocation {
  int row = 0;                  // Row in the task's embedding matrix.
  std::string source_location;  // For error messages, e.g. "test.jsonl: line 7".
};

// Metric values as fractions, not percentages.
struct Scores {
  std::string metric;
  Estimate primary;
  std::vector<std::pair<std::string, double>> secondary;
};

// Scores the normalized embeddings of a task's inputs.
using Scorer = std::function<Scores(const Matrix&)>;

// Row pairs whose cosines should rank like `gold`. Every task kind reduces to comparisons, which
// are cheap to score and admit a differentiable loss.
struct Comparison {
  std::vector<std::array<int, 2>> pairs;
  std::vector<double> gold;  // Not constant. 0 or 1, except in similarity tasks.
};

// The inputs and scorer of an evaluation task, independent of any model.
struct Task {
  std::filesystem::path path;
  std::string kind;
  std::map<Input, InputLocation> inputs;
  Scorer score;
  std::function<Scores()> score_keywords;  // BM25 baseline; set only for ranking tasks.
  std::set<std::string> aspects;           // Names of the aspects used.
  std::string default_instruction;         // The sole entry of questions.json, if it has one.
  std::vector<std::string> notes;          // Messages for the user, e.g. skipped rows.
  std::vector<Comparison> comparisons;     // Fitting split only.
  int fitting_row_count = 0;               // The fitting split's rows come first.

  // Returns the row of the input's embedding. Equal inputs share a row.
  int add_input(Input input, const std::string& source_location);

  // Adds a comparison for `anchor`, unless `positives` or `negatives` is empty.
  void add_comparison(int anchor, const std::vector<int>& positives,
                      const std::vector<int>& negatives);

  // True if any input has an instruction.
  [[nodiscard]] bool has_instructions() const;

  void report_skipped_rows(std::size_t row_count, std::string_view reason);
};

}  // namespace forevec
