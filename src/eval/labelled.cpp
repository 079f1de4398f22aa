// Tasks whose rows are texts with labels.

#include <fmt/ranges.h>

#include <algorithm>
#include <utility>

#include "base/fail.h"
#include "eval/classifier.h"
#include "eval/metrics.h"
#include "eval/task_readers.h"
#include "ffi/unicode.h"
#include "math/random.h"
#include "math/vectors.h"

namespace forevec {
namespace {

struct Label {
  std::string text;  // Original text, for messages.
  std::string key;   // Normalized: labels with equal keys are one label.
};

struct Example {
  std::string text;
  std::string source_location;
  std::map<std::string, Label> labels;  // Only non-empty labels.
};

using Examples = std::vector<Example>;

// A label is a column, or a key of the object `labels`.
Examples read_examples(Records& records, const TaskOptions& options) {
  std::vector<std::string> columns = options.columns;
  if (columns.empty()) columns.emplace_back("text");
  std::vector<std::string> names{"label", "cluster"};
  if (options.label_column) names = {*options.label_column};
  for (const Aspect& aspect : options.aspects) names.push_back(aspect.name);
  std::vector<std::string> optional_columns = names;
  optional_columns.emplace_back("labels");

  Examples examples;
  for (const Record& record : records.read(columns, optional_columns)) {
    Example& example =
        examples.emplace_back(Example{record.join_columns(columns), record.source_location});
    const auto set_label = [&](const std::string& name, const std::string& text) {
      example.labels[name] = {text, normalize_label(text)};
    };
    for (const std::string& name : names) set_label(name, record.get_text(name));
    for (const auto& [name, text] : record.get_members("labels")) set_label(name, text);
    std::erase_if(example.labels, [](const auto& entry) {
      const std::string& key = entry.second.key;
      return key.empty() || key == "unknown" || key == "no majority";
    });
  }
  return examples;
}

std::set<std::string> get_label_names(const Examples& examples) {
  std::set<std::string> names;
  for (const Example& example : examples) {
    for (const auto& [name, label] : example.labels) names.insert(name);
  }
  return names;
}

std::string choose_default_label(const Records& records, const Examples& examples,
                                 const TaskOptions& options) {
  const std::set<std::string> names = get_label_names(examples);
  std::string name = options.label_column.value_or(names.contains("label") ? "label" : "cluster");
  if (names.contains(name)) return name;
  fail(
      "{} has no value for the label \"{}\"; choose from {} with --label-column NAME, or with "
      "--aspect \"NAME=INSTRUCTION\"",
      records.name(), options.label_column.value_or("label"),
      records.has_column_named("labels") ? fmt::format("{:?}", fmt::join(names, ", "))
                                         : records.list_columns());
}

// Removes the examples that lack a text or a label for any of `aspects`, and returns their count.
std::size_t remove_incomplete(Examples& examples, const std::vector<Aspect>& aspects) {
  return std::erase_if(examples, [&](const Example& example) {
    const auto has_label = [&](const Aspect& aspect) {
      return example.labels.contains(aspect.name);
    };
    return example.text.empty() || !std::ranges::all_of(aspects, has_label);
  });
}

// Formats the number of labels for `aspect`, with an example of any merged variants.
std::string describe_labels(const Examples& examples, const Aspect& aspect) {
  std::map<std::string, std::set<std::string>> variants;
  for (const Example& example : examples) {
    const auto& [text, key] = example.labels.at(aspect.name);
    variants[key].insert(text);
  }
  std::string description = fmt::format("{} labels in {:?}", variants.size(), aspect.name);
  for (const auto& [key, texts] : variants) {
    if (texts.size() == 1) continue;
    return description + fmt::format(", after merging spellings such as {:?} and {:?}",
                                     *texts.begin(), *texts.rbegin());
  }
  return description;
}

// The embedding rows and label ids of the examples, for one aspect.
struct LabelledRows {
  std::vector<int> rows;
  std::vector<int> labels;
  std::map<std::string, int> label_ids;  // Keyed by `Label::key`.
  std::vector<std::string> label_texts;  // First variant of each label, by id.

  void add_example(Task& task, const Example& example, const Aspect& aspect) {
    rows.push_back(task.add_input({example.text, aspect.instruction}, example.source_location));
    const auto& [text, key] = example.labels.at(aspect.name);
    const auto [entry, is_new] = label_ids.try_emplace(key, static_cast<int>(label_ids.size()));
    if (is_new) label_texts.push_back(text);
    labels.push_back(entry->second);
  }
};

// Compares each text with sampled positives (same label) and negatives. With `other_aspect`,
// positives share only the target label and negatives only the other label.
void add_comparisons(Task& task, const LabelledRows& target_rows,
                     const LabelledRows* other_aspect) {
  constexpr std::size_t positive_count = 8;
  constexpr std::size_t negative_count = 16;
  Random random;
  for (std::size_t anchor = 0; anchor < target_rows.rows.size(); ++anchor) {
    std::vector<int> positives;
    std::vector<int> negatives;
    for (std::size_t index = 0; index < target_rows.rows.size(); ++index) {
      const bool has_same_label = target_rows.labels[index] == target_rows.labels[anchor];
      if (other_aspect != nullptr &&
          has_same_label == (other_aspect->labels[index] == other_aspect->labels[anchor]))
        continue;
      if (index != anchor)
        (has_same_label ? positives : negatives).push_back(target_rows.rows[index]);
    }
    task.add_comparison(target_rows.rows[anchor],
                        random.sample(std::move(positives), positive_count),
                        random.sample(std::move(negatives), negative_count));
  }
}

// Samples the complete examples and adds them to `task` once per aspect.
std::vector<LabelledRows> add_sample(Task& task, const Records& records, Examples examples,
                                     const std::vector<Aspect>& aspects,
                                     const TaskOptions& options) {
  task.report_skipped_rows(remove_incomplete(examples, aspects), "without a text or a label");
  if (examples.empty()) fail("{} has no row with a text and every label", records.name());
  for (const Aspect& aspect : aspects) task.notes.push_back(describe_labels(examples, aspect));
  examples = sample_rows(std::move(examples), options);

  std::vector<LabelledRows> aspect_rows;
  for (const Aspect& aspect : aspects) {
    LabelledRows& labelled_rows = aspect_rows.emplace_back();
    for (const Example& example : examples) labelled_rows.add_example(task, example, aspect);
    if (labelled_rows.label_ids.size() == 1) {
      fail("{} has only one label, \"{:.40}\", under \"{}\"; a score needs two or more",
           describe_sample(records.name(), options), labelled_rows.label_texts.front(),
           aspect.name);
    }
  }
  for (std::size_t aspect_index = 0;
       aspect_index < aspect_rows.size() && options.tuning_split == Split::fitting;
       ++aspect_index) {
    add_comparisons(task, aspect_rows[aspect_index],
                    aspect_rows.size() == 2 ? &aspect_rows[1 - aspect_index] : nullptr);
  }
  return aspect_rows;
}

Scorer make_v_measure_scorer(const LabelledRows& labelled_rows) {
  return [labelled_rows](const Matrix& vectors) -> Scores {
    const std::vector<int> clusters = run_k_means(gather_rows(vectors, labelled_rows.rows),
                                                  static_cast<int>(labelled_rows.label_ids.size()));
    Estimate estimate = *run_bootstrap(clusters.size(), [&](std::span<const int> indices) {
      return compute_v_measure(gather_values(labelled_rows.labels, indices),
                               gather_values(clusters, indices));
    });
    // Duplicates in a resample always agree, which biases its V-measure upward.
    const double bias = compute_mean(estimate.bootstrap_values) - estimate.value;
    for (double& value : estimate.bootstrap_values) value = std::clamp(value - bias, 0.0, 1.0);
    return {"v_measure", estimate};
  };
}

Scorer make_clustering_scorer(Task& task, const LabelledRows& labelled_rows,
                              const std::string& name) {
  task.kind = "clustering";
  if (labelled_rows.label_ids.size() == labelled_rows.rows.size()) {
    fail("{} has another label for every text, so there is nothing to cluster", name);
  }
  return make_v_measure_scorer(labelled_rows);
}

Scorer make_aspect_scorer(Task& task, const std::vector<LabelledRows>& aspect_rows,
                          const std::vector<Aspect>& aspects, const std::string& name) {
  task.kind = "aspects";
  if (find_aspect_anchors(aspect_rows[0].labels, aspect_rows[1].labels).empty()) {
    fail("{} has no text that shares only its {} with one text and only its {} with another", name,
         aspects[0].name, aspects[1].name);
  }
  std::vector<Subtask> accuracy_subtasks;
  std::vector<Subtask> cluster_subtasks;
  for (const int aspect_index : {0, 1}) {
    const auto score_aspects = [target_rows = aspect_rows[aspect_index],
                                other_aspect =
                                    aspect_rows[1 - aspect_index].labels](const Matrix& vectors) {
      const Matrix aspect_vectors = gather_rows(vectors, target_rows.rows);
      return Scores{"aspect_score", bootstrap_mean(compute_aspect_accuracies(
                                        aspect_vectors, target_rows.labels, other_aspect))};
    };
    accuracy_subtasks.push_back({aspects[aspect_index].name, score_aspects});
    cluster_subtasks.push_back(
        {aspects[aspect_index].name, make_v_measure_scorer(aspect_rows[aspect_index])});
  }
  return [score_aspects = make_harmonic_scorer(accuracy_subtasks),
          score_clusters = make_harmonic_scorer(cluster_subtasks)](const Matrix& vectors) {
    Scores scores = score_aspects(vectors);
    const Scores cluster_scores = score_clusters(vectors);
    scores.secondary.emplace_back(cluster_scores.metric, cluster_scores.primary.value);
    scores.secondary.insert(scores.secondary.end(), cluster_scores.secondary.begin(),
                            cluster_scores.secondary.end());
    return scores;
  };
}

Scorer make_classification_scorer(Task& task, const LabelledRows& test_rows, Records train_table,
                                  const Aspect& aspect, const TaskOptions& options) {
  constexpr int draw_count = 10;
  constexpr std::size_t examples_per_label = 8;
  task.kind = "classification";

  Examples examples = read_examples(train_table, options);
  task.report_skipped_rows(remove_incomplete(examples, {aspect}),
                           "to train on, without a text or a label");
  std::map<std::string, std::vector<const Example*>> pools;
  for (const Example& example : examples)
    pools[example.labels.at(aspect.name).key].push_back(&example);
  for (const auto& [key, label_id] : test_rows.label_ids) {
    if (pools.contains(key)) continue;
    fail("{} has no example of the label \"{:.40}\", which is tested", train_table.name(),
         test_rows.label_texts[label_id]);
  }

  Random random;
  std::vector<LabelledRows> training_sets(draw_count, {.label_ids = test_rows.label_ids});
  for (auto& [label, pool] : pools) {
    pool = random.sample(pool, std::max(examples_per_label, options.limit / pools.size()));
    for (LabelledRows& training_set : training_sets) {
      for (const Example* example : random.sample(pool, examples_per_label)) {
        training_set.add_example(task, *example, aspect);
      }
    }
  }

  // If no label has more than `examples_per_label` examples, all training sets are equal.
  const auto equals_first = [&](const LabelledRows& training_set) {
    return training_set.rows == training_sets.front().rows;
  };
  if (std::ranges::all_of(training_sets, equals_first)) training_sets.resize(1);

  return [=](const Matrix& vectors) -> Scores {
    const Matrix test_vectors = gather_rows(vectors, test_rows.rows);
    std::vector<double> accuracies(test_rows.rows.size());
    for (const LabelledRows& training_set : training_sets) {
      const std::vector<int> predictions =
          classify(gather_rows(vectors, training_set.rows), training_set.labels, test_vectors);
      for (std::size_t index = 0; index < accuracies.size(); ++index) {
        if (predictions[index] == test_rows.labels[index]) ++accuracies[index];
      }
    }
    for (double& accuracy : accuracies) accuracy /= training_sets.size();
    return {"accuracy", bootstrap_mean(accuracies)};
  };
}

}  // namespace

Scorer read_labelled(Task& task, Records& records, const TaskOptions& options) {
  Examples examples = read_examples(records, options);
  const std::set<std::string> names = get_label_names(examples);
  std::vector<Aspect> aspects;
  for (const Aspect& aspect : options.aspects) {
    if (!names.contains(aspect.name)) continue;
    aspects.push_back(aspect);
    task.aspects.insert(aspect.name);
  }
  if (aspects.size() > 2) {
    fail("{} has {} of the aspects, but a score uses two at most", records.name(), aspects.size());
  }
  if (aspects.empty()) aspects.push_back({choose_default_label(records, examples, options)});

  const std::vector<LabelledRows> aspect_rows =
      add_sample(task, records, std::move(examples), aspects, options);
  const std::string name = describe_sample(records.name(), options);
  if (aspects.size() == 2) return make_aspect_scorer(task, aspect_rows, aspects, name);
  const TableFiles train_table = find_table(task.path, "train", options);
  if (train_table.empty() || options.split == "train")
    return make_clustering_scorer(task, aspect_rows[0], name);
  return make_classification_scorer(task, aspect_rows[0], Records(train_table, options), aspects[0],
                                    options);
}

Scorer read_clusters(Task& task, Records& records, const std::string& instruction,
                     const TaskOptions& options) {
  Examples examples = read_examples(records, options);
  const Aspect aspect{choose_default_label(records, examples, options), instruction};
  return make_clustering_scorer(
      task, add_sample(task, records, std::move(examples), {aspect}, options)[0],
      describe_sample(records.name(), options));
}

}  // namespace forevec
