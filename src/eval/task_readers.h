#pragma once

#include <string>
#include <vector>

#include "datasets/records.h"
#include "eval/task.h"

// One reader per task format. Each validates and samples the rows, sets `task.kind`, adds the
// inputs and returns the scorer.
namespace forevec {

// Columns: sentence1, sentence2, and score (similarity) or label (pair classification).
Scorer read_pairs(Task& task, Records& records, const TaskOptions& options);

// Columns: anchor, positive, negative.
Scorer read_triplets(Task& task, Records& records, const std::string& instruction,
                     const TaskOptions& options);

// Labelled texts. Uses the aspect score for two aspects, else classification if there is a training
// table, else clustering.
Scorer read_labelled(Task& task, Records& records, const TaskOptions& options);

// Texts with one label, always scored by clustering.
Scorer read_clusters(Task& task, Records& records, const std::string& instruction,
                     const TaskOptions& options);

// Columns: query, positive, negative.
Scorer read_reranking(Task& task, Records& records, const TaskOptions& options);

// A directory with a corpus, queries and qrels.
Scorer read_retrieval(Task& task, const TaskOptions& options);

struct Subtask {
  std::string name;
  Scorer scorer;
};

// Returns a scorer for the harmonic mean over `subtasks`. Each is also reported as `metric:name`.
Scorer make_harmonic_scorer(std::vector<Subtask> subtasks);

}  // namespace forevec
