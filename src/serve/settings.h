#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include "forevec/embedder.h"
#include "serve/access.h"

namespace forevec::serve {

struct Alias {
  std::string name;
  std::string instruction;
};

struct Settings {
  std::vector<std::string> models;  // Embedders or rerankers.
  std::vector<std::string> rerankers;
  std::string index_path;
  // The recipe applies to `models` or, without any, to the index or else to `rerankers`.
  Options options;
  std::string instruction;  // For requests without an instruction.

  // Additional names for the first model.
  std::vector<std::string> served_names;
  std::vector<Alias> aliases;

  std::string host = "127.0.0.1";
  int port = 8080;
  std::optional<std::string> api_key;
  bool no_auth = false;
  AllowLists allow_lists;
  std::size_t max_queue_tokens = 1'000'000;
};

}  // namespace forevec::serve
