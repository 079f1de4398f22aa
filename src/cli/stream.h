#pragma once

#include <cstdint>
#include <functional>
#include <optional>

#include "forevec/embedder.h"
#include "io/chunks.h"

namespace forevec::cli {

// Embeds `first_chunk` and the remaining chunks of `reader`, passing each to `callback` in order on
// the calling thread. Writing, inference and tokenization of consecutive chunks overlap, and memory
// is independent of the row count.
//
// Progress is reported out of `total_rows`. An error for a text includes its source location.
void embed_chunks(const Embedder& embedder, const Request& request,
                  std::optional<Chunk> first_chunk, ChunkReader& reader, std::uint64_t total_rows,
                  const std::function<void(const Chunk&, const Embeddings&)>& callback);

}  // namespace forevec::cli
