#include "eval/task.h"

#include <fmt/format.h>

#include <algorithm>
#include <fstream>
#include <nlohmann/json.hpp>

#include "base/fail.h"
#include "base/json.h"
#include "datasets/records.h"
#include "eval/task_readers.h"
#include "ffi/utf8.h"

namespace forevec {
namespace {

namespace fs = std::filesystem;

// Returns the entries of `directory`/questions.json in file order, or none if it does not exist.
std::vector<Aspect> read_aspects(const fs::path& directory) {
  const fs::path path = directory / "questions.json";
  if (std::error_code error; !fs::exists(path, error)) return {};
  const Json json = Json::read(path);
  if (json.members().empty()) json.reject("must map at least one label name to its instruction");
  // Json sorts its keys.
  const auto ordered_document = nlohmann::ordered_json::parse(std::ifstream(path));
  std::vector<Aspect> aspects;
  for (const auto& member : ordered_document.items()) {
    aspects.push_back({member.key(), json.get<std::string>(member.key())});
  }
  return aspects;
}

// Reads labelled texts with the first two aspects of questions.json, unless `options` selects
// labels.
Scorer read_labelled_with_aspects(Task& task, Records& records, TaskOptions options) {
  std::vector<Aspect> aspects = read_aspects(task.path);
  const auto is_in_file = [&](const Aspect& aspect) {
    return std::ranges::contains(aspects, aspect.name, &Aspect::name) ||
           records.has_column_named(aspect.name);
  };
  if (aspects.empty() || options.label_column || std::ranges::any_of(options.aspects, is_in_file)) {
    return read_labelled(task, records, options);
  }
  if (aspects.size() == 1) {
    const auto& [name, instruction] = aspects.front();
    if (records.has_column_named(name) || records.has_column_named("labels"))
      options.label_column = name;
    // Tuning saves only --instruction.
    if (!options.tuning_split) task.default_instruction = instruction;
    return read_labelled(task, records, options);
  }
  aspects.resize(2);
  options.aspects = aspects;
  Scorer scorer = read_labelled(task, records, options);
  for (const Aspect& aspect : aspects) {
    if (task.aspects.contains(aspect.name)) continue;
    fail("{} names the label \"{}\", but {} has no label of that name",
         (task.path / "questions.json").string(), aspect.name, records.name());
  }
  return scorer;
}

// Sets the task's kind by the table's columns.
Scorer read_table(Task& task, Records& records, const TaskOptions& options) {
  if (options.columns.empty()) {
    if (records.has_column_named("sentence1")) return read_pairs(task, records, options);
    if (records.has_column_named("anchor")) return read_triplets(task, records, "", options);
    if (records.has_column_named("query") && records.has_column_named("positive")) {
      return read_reranking(task, records, options);
    }
    if (!records.has_column_named("text")) {
      fail(
          "{} is not a known task: it has {}, but not \"text\", \"sentence1\", \"anchor\", or "
          "\"query\" and \"positive\"; name a labelled text's column with --column",
          records.name(), records.list_columns());
    }
  }
  return read_labelled_with_aspects(task, records, options);
}

struct SubtaskTable {
  Aspect aspect;
  TableFiles files;
};

// A directory may have one table per aspect, like InBedder's NYT and IntentEmotion.
std::vector<SubtaskTable> find_subtasks(const fs::path& directory, const TaskOptions& options) {
  std::map<std::string, std::string> instructions{{"topic", "What is the topic of news?"},
                                                  {"location", "Where did the news happen?"},
                                                  {"intent", "What does the customer need?"},
                                                  {"emotion", "How does the customer feel?"}};
  for (const auto& [name, instruction] : options.aspects) instructions[name] = instruction;

  std::vector<SubtaskTable> tables;
  for (const auto& [name, instruction] : instructions) {
    TableFiles files = find_table(directory / name, options.split, options);
    if (files.empty() && !fs::is_directory(directory / name)) {
      files = find_table(directory, name, options);
    }
    if (!files.empty()) tables.push_back({{name, instruction}, std::move(files)});
  }
  return tables;
}

Scorer read_subtasks(Task& task, const TaskOptions& options) {
  std::vector<Subtask> subtasks;
  std::set<std::string> kinds;
  for (const auto& [aspect, files] : find_subtasks(task.path, options)) {
    const auto& [name, instruction] = aspect;
    Records records(files, options);
    subtasks.push_back({name, records.has_column_named("anchor")
                                  ? read_triplets(task, records, instruction, options)
                                  : read_clusters(task, records, instruction, options)});
    task.aspects.insert(name);
    kinds.insert(task.kind);
  }
  if (subtasks.empty()) {
    fail("{} is no task: it has no corpus, and no table called {} or all; name a file or a --split",
         task.path.string(), options.split);
  }
  if (kinds.size() > 1)
    fail("{} mixes triplets and labels; evaluate them separately", task.path.string());
  return make_harmonic_scorer(std::move(subtasks));
}

bool has_corpus(const fs::path& path, const TaskOptions& options) {
  return !find_table(path, "corpus", options).empty();
}

Scorer read_path(Task& task, const TaskOptions& options) {
  if (has_corpus(task.path, options)) return read_retrieval(task, options);
  const TableFiles files = find_split(task.path, options);
  if (files.empty()) return read_subtasks(task, options);
  Records records(files, options);
  return read_table(task, records, options);
}

}  // namespace

Scorer make_harmonic_scorer(std::vector<Subtask> subtasks) {
  return [subtasks = std::move(subtasks)](const Matrix& vectors) {
    Scores combined_scores;
    std::vector<Estimate> estimates;
    for (const auto& [name, score] : subtasks) {
      Scores subtask_scores = score(vectors);
      combined_scores.metric = subtask_scores.metric;
      combined_scores.secondary.emplace_back(subtask_scores.metric + ":" + name,
                                             subtask_scores.primary.value);
      estimates.push_back(std::move(subtask_scores.primary));
    }
    combined_scores.primary = compute_harmonic_mean(estimates);
    return combined_scores;
  };
}

Task read_task(const fs::path& path, const TaskOptions& options) {
  if (options.limit == 0) fail("--limit must be at least 1");
  for (const auto& [name, instruction] : options.aspects)
    require_utf8(name + instruction, "--aspect");
  Task task{.path = path};
  task.score = read_path(task, options);
  return task;
}

Task read_tuning_splits(const fs::path& path, TaskOptions options) {
  options.tuning_split = Split::fitting;
  Task task = read_task(path, options);
  task.fitting_row_count = static_cast<int>(task.inputs.size());
  task.notes.clear();
  options.tuning_split = Split::held_out;
  task.score = read_path(task, options);
  return task;
}

bool has_labels(const fs::path& path, const TaskOptions& options) {
  if (options.label_column || !options.aspects.empty() || has_corpus(path, options)) return true;
  const TableFiles files = find_split(path, options);
  if (files.empty()) return !find_subtasks(path, options).empty();
  const Records records(files, options);
  return std::ranges::any_of(std::array{"label", "labels", "cluster", "score", "positive"},
                             [&](const char* column) { return records.has_column_named(column); });
}

void require_options_used(std::span<const Task> tasks, const TaskOptions& options,
                          bool has_instruction) {
  for (const Aspect& aspect : options.aspects) {
    const auto uses_aspect = [&](const Task& task) { return task.aspects.contains(aspect.name); };
    if (std::ranges::none_of(tasks, uses_aspect)) {
      fail("--aspect names \"{}\", but no task has a label, facet or part of that name",
           aspect.name);
    }
  }
  if (has_instruction && std::ranges::all_of(tasks, &Task::has_instructions)) {
    fail("--instruction would not be used, since every task defines its instructions; omit it");
  }
}

}  // namespace forevec
