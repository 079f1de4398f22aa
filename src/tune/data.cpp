#include "tune/data.h"

#include <algorithm>
#include <string>
#include <utility>
#include <vector>

#include "base/fail.h"
#include "datasets/records.h"
#include "io/sources.h"
#include "io/texts.h"
#include "math/random.h"

namespace forevec {
namespace {

namespace fs = std::filesystem;

// Defaults for --limit. Each yields about 2,000 texts.
constexpr std::size_t default_row_limit = 1000;
constexpr std::size_t default_query_limit = 100;
constexpr std::size_t default_text_limit = 2000;

// True for "test.csv.gz" and "sts-test.csv"; false for "testimonials.csv".
bool contains_test_word(const std::string& name) {
  std::string words = " " + to_lower_case(name) + " ";
  std::ranges::replace_if(
      words,
      [](char character) { return character == '-' || character == '_' || character == '.'; }, ' ');
  return words.contains(" test ");
}

// A directory name must equal "test", because a name such as "my-test" may be a scratch directory.
bool is_test_path(const fs::path& input_path) {
  const fs::path path = fs::weakly_canonical(input_path);
  const fs::path directory = fs::is_directory(path) ? path : path.parent_path();
  return to_lower_case(directory.filename().string()) == "test" ||
         (directory != path && contains_test_word(path.filename().string()));
}

[[noreturn]] void reject_test_split(const fs::path& path) {
  fail(
      "{} selects a test split, which is reserved for `forevec eval`; give "
      "development or training data",
      path.string());
}

// Also searches the subdirectories, which hold qrels and subtasks.
bool has_split(const fs::path& directory, const std::string& split, const TaskOptions& options) {
  const auto contains_split = [&](const fs::path& subdirectory) {
    return !find_table(subdirectory, split, options).empty();
  };
  return contains_split(directory) ||
         std::any_of(fs::directory_iterator(directory), {}, contains_split);
}

std::string choose_split(const fs::path& path, const TaskOptions& options) {
  if (!fs::is_directory(path)) return "all";
  for (const char* split : {"dev", "validation", "train", "all"}) {
    if (has_split(path, split, options)) return split;
  }
  if (has_split(path, "test", options)) reject_test_split(path);
  return "all";
}

// Some tables contain all splits and identify them in a "split" column.
void reject_test_rows(const fs::path& path, const TaskOptions& options) {
  const TableFiles files = find_split(path, options);
  if (files.empty()) return;
  Records records(files, options);
  if (!records.has_column_named("split")) return;
  for (const Record& record : records.read({"split"})) {
    if (contains_test_word(record.get_text("split"))) reject_test_split(record.source_location);
  }
}

// Uses reservoir sampling to bound memory.
Task read_unlabelled(const fs::path& path, const TaskOptions& options) {
  TextInput input{
      .sources = find_split(path, options), .table = options.table, .columns = options.columns};
  if (input.sources.empty()) input.sources = find_sources({path.string()}, options.format, {});
  for (const Source& source : input.sources) {
    if (is_test_path(source.path)) reject_test_split(source.path);
  }

  TextReader reader(input);
  Random random;
  std::vector<Text> sample;
  std::size_t text_count = 0;
  while (auto text = reader.next()) {
    if (text->text.empty()) continue;
    if (++text_count <= options.limit) {
      sample.push_back(std::move(*text));
    } else if (const std::size_t index = random.next_index(text_count); index < sample.size()) {
      sample[index] = std::move(*text);
    }
  }
  Task task{.path = path, .kind = "unlabelled"};
  for (Text& text : sample) task.add_input({std::move(text.text)}, text.source_location.describe());
  task.notes.emplace_back(
      "found no labels, so only a mean vector is fitted, and with --dimensions a projection; "
      "--label-column names labels");
  return task;
}

}  // namespace

Task read_tuning_data(const fs::path& path, TaskOptions options) {
  if (path == "-" || (fs::exists(path) && !fs::is_directory(path) && !fs::is_regular_file(path))) {
    fail("tune reads its data more than once; save it to a file");
  }
  if (contains_test_word(options.split) || is_test_path(path)) reject_test_split(path);
  if (options.split.empty()) options.split = choose_split(path, options);
  reject_test_rows(path, options);
  if (options.limit == 0) fail("--limit must be at least 1");

  const bool has_explicit_limit = options.limit != TaskOptions().limit;
  if (!has_labels(path, options)) {
    if (!has_explicit_limit) options.limit = default_text_limit;
    return read_unlabelled(path, options);
  }
  if (has_explicit_limit) return read_tuning_splits(path, options);
  options.limit = default_row_limit;
  Task task = read_tuning_splits(path, options);
  if (!task.score_keywords) return task;
  options.limit = default_query_limit;
  return read_tuning_splits(path, options);
}

}  // namespace forevec
