#include "embed/run.h"

#include <algorithm>
#include <chrono>
#include <future>
#include <optional>
#include <utility>

#include "runtime/engine_thread.h"
#include "runtime/loaded_model.h"
#include "runtime/scheduler.h"

namespace forevec {
namespace {

// Tokenizing this many bytes takes far longer than starting a thread.
constexpr std::size_t min_bytes_per_thread = std::size_t{16} << 10;
constexpr std::size_t min_bytes_per_input = 128;  // Accounts for the template's size.

// Returns the number of tokens to tokenize before running them: enough to batch sequences with
// common prefixes, while bounding memory.
std::size_t get_chunk_token_count(const Pipeline& pipeline) {
  constexpr std::size_t batches_per_chunk = 64;
  return batches_per_chunk * pipeline.engine().get_token_budget();
}

// Returns the cost of `input` against that count. If many layers are read, pooled vectors use more
// memory than tokens.
std::size_t estimate_input_size(const TokenizedInput& input) {
  std::size_t size = 1;
  for (const Sequence& sequence : input.sequences) {
    size += std::max(sequence.tokens.size(), sequence.pooling_requests.size());
  }
  return size;
}

ChunkPolicy make_single_pass_policy(const Pipeline& pipeline, const InputStream& stream) {
  const auto run_chunk = [&](std::size_t first_index, std::vector<TokenizedInput>& inputs) {
    const std::size_t text_count = inputs.size() / stream.inputs_per_text;
    run_inputs(pipeline, inputs, [&](double fraction) {
      stream.report_progress(first_index +
                             static_cast<std::size_t>(fraction * static_cast<double>(text_count)));
    });
  };
  return {get_chunk_token_count(pipeline), estimate_input_size, run_chunk};
}

// `tokenize_chunk` returns the inputs of one or more consecutive texts, from the given index.
void run_chunks(const ChunkPolicy& policy, const InputStream& stream,
                const std::function<std::vector<TokenizedInput>(std::size_t)>& tokenize_chunk,
                const TokenizedInputCallback& callback) {
  for (std::size_t first_index = 0; first_index < stream.text_count;) {
    std::vector<TokenizedInput> inputs = tokenize_chunk(first_index);
    policy.run_chunk(first_index, inputs);
    for (std::size_t index = 0; index < inputs.size(); ++index) {
      const std::size_t text_index = first_index + (index / stream.inputs_per_text);
      add_text_index_to_error(
          text_index, [&] { callback(text_index, index % stream.inputs_per_text, inputs[index]); });
    }
    first_index += inputs.size() / stream.inputs_per_text;
  }
}

// Tokenizes consecutive texts on several threads.
class ParallelTokenizer {
 public:
  ParallelTokenizer(const Pipeline& pipeline, std::span<const std::string> texts,
                    const Request& request)
      : pipeline_(pipeline),
        texts_(texts),
        instructions_(pipeline.validate_instructions(request)),
        role_(request.role) {}

  [[nodiscard]] std::size_t get_instruction_count() const { return instructions_.size(); }

  // Tokenizes texts from `first_index`, in order, until about `get_chunk_token_count` tokens. The
  // chunk boundary does not depend on the thread count.
  [[nodiscard]] std::vector<TokenizedInput> tokenize_chunk(std::size_t first_index) const {
    const std::size_t max_size = get_chunk_token_count(pipeline_);
    std::vector<TokenizedInput> inputs;
    for (std::size_t size = 0, next_index = first_index;
         next_index < texts_.size() && size < max_size;) {
      // Each iteration tokenizes about `max_size` bytes, a fraction of `max_size` tokens.
      std::size_t end = next_index;
      std::size_t byte_count = 0;
      while (end < texts_.size() && byte_count < max_size) {
        byte_count += std::max(texts_[end++].size(), min_bytes_per_input) * instructions_.size();
      }
      for (TokenizedInput& input :
           tokenize_in_parallel(std::exchange(next_index, end), end, byte_count)) {
        size += estimate_input_size(input);
        inputs.push_back(std::move(input));
      }
    }
    return inputs;
  }

 private:
  [[nodiscard]] std::vector<TokenizedInput> tokenize_in_parallel(std::size_t first_index,
                                                                 std::size_t end,
                                                                 std::size_t byte_count) const {
    std::vector<TokenizedInput> inputs((end - first_index) * instructions_.size());
    const auto thread_count =
        std::min<std::size_t>({inputs.size(), (byte_count / min_bytes_per_thread) + 1,
                               static_cast<std::size_t>(pipeline_.loaded_model().thread_count)});
    const auto tokenize_shard = [&](std::size_t shard) {
      for (std::size_t index = inputs.size() * shard / thread_count;
           index < inputs.size() * (shard + 1) / thread_count; ++index) {
        const std::size_t text_index = first_index + (index / instructions_.size());
        inputs[index] = add_text_index_to_error(text_index, [&] {
          return pipeline_.tokenize_input(texts_[text_index],
                                          instructions_[index % instructions_.size()], role_);
        });
      }
    };
    std::vector<std::future<void>> workers;
    for (std::size_t shard = 1; shard < thread_count; ++shard) {
      workers.push_back(std::async(std::launch::async, tokenize_shard, shard));
    }
    tokenize_shard(0);
    // In order, so that the first invalid text is reported.
    for (auto& worker : workers) worker.get();
    return inputs;
  }

  const Pipeline& pipeline_;
  std::span<const std::string> texts_;
  std::vector<std::string> instructions_;
  Role role_;
};

}  // namespace

void run_inputs(const Pipeline& pipeline, std::vector<TokenizedInput>& inputs,
                const std::function<void(double)>& report_progress,
                std::span<const std::vector<Token>> prefixes) {
  std::vector<Sequence*> sequences;
  for (TokenizedInput& input : inputs) {
    for (Sequence& sequence : input.sequences) sequences.push_back(&sequence);
  }
  sort_by_tokens(sequences);
  if (const auto* scheduler = ScopedScheduler::get_current()) {
    (*scheduler)(pipeline, std::move(sequences));
    return report_progress(1);
  }

  // On an asynchronous device, the next batch is built while the previous one runs.
  std::optional<BatchBuilder> running_batch;
  PendingResults wait_for_results;
  for (std::size_t next_index = 0; next_index < sequences.size();) {
    const double done_fraction =
        static_cast<double>(next_index) / static_cast<double>(sequences.size());
    BatchBuilder batch_builder = pipeline.make_batch_builder();
    if (next_index == 0)
      batch_builder.add_prefixes(prefixes, pipeline.engine().get_max_cached_tokens());
    while (next_index < sequences.size() && batch_builder.try_add(*sequences[next_index]))
      ++next_index;
    auto last_report_time = std::chrono::steady_clock::now();
    const YieldCallback on_yield = [&] {
      if (std::chrono::steady_clock::now() - last_report_time < std::chrono::milliseconds(250))
        return;
      run_on_calling_thread([&] { report_progress(done_fraction); });
      last_report_time = std::chrono::steady_clock::now();
    };
    PendingResults pending_results;
    run_on_engine_thread([&] {
      pending_results =
          pipeline.engine().submit(batch_builder.build_batch(), batch_builder.requests(), on_yield);
    });
    report_progress(static_cast<double>(next_index) / static_cast<double>(sequences.size()));
    if (running_batch) running_batch->scatter_results(wait_for_results());
    running_batch = std::move(batch_builder);
    wait_for_results = std::move(pending_results);
  }
  if (running_batch) running_batch->scatter_results(wait_for_results());
}

void run_stream(const Pipeline& pipeline, const InputStream& stream,
                const TokenizedInputCallback& callback) {
  run_stream(make_single_pass_policy(pipeline, stream), stream, callback);
}

void run_stream(const ChunkPolicy& policy, const InputStream& stream,
                const TokenizedInputCallback& callback) {
  const auto tokenize_chunk = [&](std::size_t text_index) {
    std::vector<TokenizedInput> inputs;
    for (std::size_t size = 0; text_index < stream.text_count && size < policy.max_size;
         ++text_index) {
      for (std::size_t index = 0; index < stream.inputs_per_text; ++index) {
        inputs.push_back(add_text_index_to_error(
            text_index, [&] { return stream.tokenize(text_index, index); }));
        size += policy.estimate_size(inputs.back());
      }
    }
    return inputs;
  };
  run_chunks(policy, stream, tokenize_chunk, callback);
}

void run_texts(const Pipeline& pipeline, std::span<const std::string> texts, const Request& request,
               const TokenizedInputCallback& callback) {
  const ParallelTokenizer tokenizer(pipeline, texts, request);
  const auto report_progress = [&](std::size_t done_count) {
    if (request.progress) request.progress("Embedding", done_count, texts.size());
  };
  const InputStream stream{.text_count = texts.size(),
                           .inputs_per_text = tokenizer.get_instruction_count(),
                           .report_progress = report_progress};

  std::future<std::vector<TokenizedInput>> next_inputs;
  const auto tokenize_chunk = [&](std::size_t first_index) {
    std::vector<TokenizedInput> inputs =
        next_inputs.valid() ? next_inputs.get() : tokenizer.tokenize_chunk(first_index);
    const std::size_t end = first_index + (inputs.size() / stream.inputs_per_text);
    if (end < texts.size()) {
      next_inputs =
          std::async(std::launch::async, &ParallelTokenizer::tokenize_chunk, &tokenizer, end);
    }
    report_progress(first_index);
    return inputs;
  };
  run_chunks(make_single_pass_policy(pipeline, stream), stream, tokenize_chunk, callback);
  report_progress(texts.size());
}

}  // namespace forevec
