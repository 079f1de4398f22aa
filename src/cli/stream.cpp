#include "cli/stream.h"

#include <atomic>
#include <future>
#include <utility>

#include "base/fail.h"

namespace forevec::cli {
namespace {

struct EmbeddedChunk {
  Chunk chunk;
  Embeddings embeddings;
};

using ChunkFuture = std::future<EmbeddedChunk>;

}  // namespace

void embed_chunks(const Embedder& embedder, const Request& request,
                  std::optional<Chunk> first_chunk, ChunkReader& reader, std::uint64_t total_rows,
                  const std::function<void(const Chunk&, const Embeddings&)>& callback) {
  std::atomic<bool> is_cancelled = false;
  // A chunk starts once the previous one has submitted its last batch, so the GPU never idles. If
  // the previous chunk fails, its broken promise cancels this one.
  const auto embed_chunk = [&](Chunk chunk, std::future<void> previous_submitted,
                               std::promise<void> submitted) {
    const std::uint64_t row_offset = chunk.end_cursor.row_count - chunk.texts.size();
    bool is_submitted = false;
    Request chunk_request = request;
    // The first progress call occurs after tokenization and before the first batch.
    chunk_request.progress = [&](std::string_view task, std::int64_t completed_count,
                                 std::int64_t total_count) {
      if (previous_submitted.valid()) previous_submitted.get();
      if (is_cancelled) throw Error("cancelled");
      if (is_submitted) return;
      request.progress(task, row_offset + completed_count, total_rows);
      is_submitted = completed_count == total_count;
      if (is_submitted) submitted.set_value();
    };
    try {
      Embeddings embeddings = embedder.embed(chunk.texts, chunk_request);
      return EmbeddedChunk{std::move(chunk), std::move(embeddings)};
    } catch (const TextError& error) {
      fail("{}: {}", chunk.source_locations[error.index()].describe(), error.what());
    }
  };
  std::future<void> last_submitted;
  const auto start_chunk = [&](Chunk chunk) {
    std::promise<void> submitted;
    std::future<void> previous_submitted = std::exchange(last_submitted, submitted.get_future());
    return std::async(std::launch::async, embed_chunk, std::move(chunk),
                      std::move(previous_submitted), std::move(submitted));
  };

  // A future's destructor blocks, so no task outlives this call.
  ChunkFuture current_result;
  ChunkFuture next_result;
  try {
    if (first_chunk) next_result = start_chunk(std::move(*first_chunk));
    while (next_result.valid()) {
      current_result = std::exchange(next_result, {});
      if (auto chunk = reader.next()) next_result = start_chunk(std::move(*chunk));
      const EmbeddedChunk embedded_chunk = current_result.get();
      callback(embedded_chunk.chunk, embedded_chunk.embeddings);
    }
  } catch (...) {
    is_cancelled = true;
    throw;
  }
}

}  // namespace forevec::cli
