#include "io/chunks.h"

#include <fmt/format.h>

#include <algorithm>
#include <iterator>
#include <utility>

#include "base/digest.h"

namespace forevec {
namespace {

// A chunk fills many batches but takes only seconds on a CPU, which bounds the work lost to an
// interruption.
constexpr std::size_t max_chunk_vectors = 1024;
constexpr std::size_t max_chunk_bytes = std::size_t{128} << 10;

}  // namespace

ChunkReader::ChunkReader(const TextInput& input, std::size_t vectors_per_text)
    : reader_(input),
      max_row_count_(std::max<std::size_t>(
          1, max_chunk_vectors / std::max<std::size_t>(1, vectors_per_text))) {}

std::optional<Chunk> ChunkReader::next() {
  Chunk chunk;
  std::string digest_input = cursor_.digest;
  while (chunk.texts.size() < max_row_count_ && digest_input.size() < max_chunk_bytes) {
    std::optional<Text> row = reader_.next();
    if (!row) break;
    fmt::format_to(std::back_inserter(digest_input), "{} {} {}{}", row->id.size(), row->text.size(),
                   row->id, row->text);
    chunk.ids.push_back(std::move(row->id));
    chunk.texts.push_back(std::move(row->text));
    chunk.source_locations.push_back(row->source_location);
  }
  if (chunk.texts.empty()) return std::nullopt;
  // Rejects rows that a concurrent write to the source may have corrupted.
  if (const Source* source = chunk.source_locations.back().source) source->require_unchanged();
  chunk.end_cursor =
      cursor_ = {cursor_.row_count + chunk.texts.size(), compute_digest(digest_input)};
  return chunk;
}

}  // namespace forevec
