#pragma once

#include <cstddef>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "embed/pipeline.h"
#include "runtime/tokenized_input.h"

namespace forevec {

// Calls `function`, and rethrows its InputError as the TextError of `text_index`.
auto add_text_index_to_error(std::size_t text_index, const auto& function) {
  try {
    return function();
  } catch (const InputError& error) {
    throw TextError(text_index, error.what());
  }
}

// Runs `inputs`, which may use different recipes of the pipeline's model. Calls `report_progress`
// with the fraction of completed sequences after each batch and during a slow one; it may throw to
// cancel. `prefixes` may be served from the prefix cache in later calls.
void run_inputs(const Pipeline& pipeline, std::vector<TokenizedInput>& inputs,
                const std::function<void(double)>& report_progress,
                std::span<const std::vector<Token>> prefixes = {});

using TokenizedInputCallback = std::function<void(std::size_t text_index, std::size_t input_index,
                                                  const TokenizedInput& input)>;

// Texts that have the same number of inputs each, such as one per instruction.
struct InputStream {
  std::size_t text_count = 0;
  std::size_t inputs_per_text = 1;
  std::function<TokenizedInput(std::size_t text_index, std::size_t input_index)> tokenize;
  std::function<void(std::size_t completed_text_count)> report_progress;  // May throw to cancel.
};

// Tokenizes `stream` on the calling thread and runs it, in chunks that bound memory. Passes the
// inputs to `callback` in order. An InputError from `tokenize` or `callback` is rethrown as that
// text's TextError.
void run_stream(const Pipeline& pipeline, const InputStream& stream,
                const TokenizedInputCallback& callback);

// How a stream is split into chunks, and how a chunk runs.
struct ChunkPolicy {
  std::size_t max_size = 0;  // A chunk ends with the text that reaches it.
  std::function<std::size_t(const TokenizedInput&)> estimate_size;
  std::function<void(std::size_t first_text_index, std::vector<TokenizedInput>&)> run_chunk;
};

// Like `run_stream`, for a caller that runs more than one pass over a chunk.
void run_stream(const ChunkPolicy& policy, const InputStream& stream,
                const TokenizedInputCallback& callback);

// Like `run_stream`, for each text under each instruction. Other threads tokenize the next chunk
// while one runs.
void run_texts(const Pipeline& pipeline, std::span<const std::string> texts, const Request& request,
               const TokenizedInputCallback& callback);

}  // namespace forevec
