#pragma once

#include <map>

namespace forevec {

struct Hit {
  int document_index = 0;
  double score = 0;
};

// Maps each relevant document of one query to its relevance grade.
using Qrels = std::map<int, double>;

}  // namespace forevec
