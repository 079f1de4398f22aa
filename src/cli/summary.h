#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "forevec/embedder.h"
#include "io/vector_file.h"

namespace forevec::cli {

// Result summary of `forevec embed`.
struct EmbedSummary {
  const Embedder& embedder;
  JobStatistics statistics;
  std::uint64_t resumed_row_count = 0;
  std::optional<std::string> output;

  [[nodiscard]] std::string format_text() const;
  [[nodiscard]] std::string format_json() const;
};

// Returns a digest of all settings that affect the output bytes.
std::string compute_settings_digest(const Embedder& embedder, const Request& request, Dtype dtype);

}  // namespace forevec::cli
