#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "search/staging_table.h"

// Decides which plans need `IndexRequest::force`.
namespace forevec::search {

// The stored texts of a source that a plan discards.
struct SourceLoss {
  const InputSource* source = nullptr;
  std::int64_t staged_count = 0;
  std::int64_t stored_count = 0;  // Set only if a row is removed or replaced.
  std::int64_t removed_count = 0;
  std::int64_t replaced_count = 0;  // Rows whose text changes.
  // With `keep_missing`: replaced rows that lose most of their words.
  std::int64_t collision_count = 0;
  // Set if the source's only row is replaced: by a blank text, or by one that lacks most of its
  // words.
  bool is_emptied = false;
  bool is_rewritten = false;
};

// One line, with the counts, for each source or directory that would lose most of its content.
std::vector<std::string> describe_large_losses(const std::vector<SourceLoss>& losses,
                                               const std::vector<DirectoryRecord>& directories);

}  // namespace forevec::search
