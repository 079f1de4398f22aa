#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "datasets/records.h"
#include "datasets/relevance.h"
#include "datasets/task.h"

namespace forevec {

struct Document {
  std::string text;
  std::string source_location;
};

struct Query {
  std::string text;
  std::string source_location;
  std::string shared_instruction;  // Applied to the query and its documents.
  // Query-only instructions, one per ranking: original, changed and reversed.
  std::vector<std::string> instructions;
  Qrels qrels;
  Qrels changed_qrels;
  std::optional<std::vector<int>> candidates;  // nullopt: use `search_pool`.
};

// Documents, queries and relevance judgments.
struct Collection {
  enum class Kind : std::uint8_t { retrieval, reranking, followir, infosearch };

  Kind kind = Kind::retrieval;
  std::vector<Document> documents;  // Sorted by id.
  std::vector<Query> queries;
  std::vector<int> search_pool;  // Indices of the documents to search.
};

// Reads a directory in BEIR, FollowIR or InfoSearch format.
Collection read_collection(Task& task, const TaskOptions& options);

// Reads a reranking table: each row has a query, positives and negatives.
Collection read_collection(Task& task, Records& records, const TaskOptions& options);

}  // namespace forevec
