#include <algorithm>
#include <chrono>
#include <optional>
#include <string>
#include <utility>

#include "base/digest.h"
#include "base/fail.h"
#include "cli/commands.h"
#include "cli/input.h"
#include "cli/stream.h"
#include "cli/summary.h"
#include "embed/pipeline.h"
#include "ffi/utf8.h"
#include "frontend/console.h"
#include "io/sources.h"
#include "io/vector_file.h"

namespace forevec::cli {
namespace {

using Clock = std::chrono::steady_clock;

struct EmbedArguments {
  Options options{.progress = make_progress_bar()};
  Request request{.progress = make_progress_bar()};
  TextInput input;
  std::optional<std::string> output;
  OutputFormat format = OutputFormat::jsonl;
  Dtype dtype = Dtype::float32;
  bool resume = false;
  bool output_json = false;
};

// Also performs all validation that needs neither the model nor the rows.
EmbedArguments parse_embed_arguments(CommandLine& parser) {
  EmbedArguments arguments;
  add_request_options(parser, arguments.request);
  parser.add_options(
      "Options", {{"-o,--output", "FILE",
                   "A .npy, .jsonl, .parquet or .csv file. Default: JSON Lines on standard output",
                   &arguments.output}});
  add_json_option(parser, &arguments.output_json);
  const InputOptions input(parser);
  const Choice dtype = make_choice(arguments.dtype, {{"float32", Dtype::float32},
                                                     {"float16", Dtype::float16},
                                                     {"int8", Dtype::int8},
                                                     {"binary", Dtype::binary}});
  parser.add_options(
      "Output",
      {{"--dtype", "TYPE", "Default: float32", dtype},
       {"--answers", "N", "Add the N most probable answer words to each row",
        &arguments.request.answer_count},
       {"--resume", "", "Resume an interrupted job, if there is one", &arguments.resume}});
  add_model_option(parser, &arguments.options.model);
  add_embedder_options(parser, arguments.options);
  parser.parse(R"(Examples:
  forevec embed tickets.csv -i "What went wrong?" -o problems.npy
  forevec embed reviews.xlsx --column title --column body -i "How was the food?" -o food.parquet
  forevec embed --text "my parcel never came" --as query)");

  for (const auto& instruction : arguments.request.instructions) {
    require_utf8(instruction, "--instruction");
  }
  if (arguments.output == "-") arguments.output.reset();
  if (arguments.resume && !arguments.output) fail("--resume needs the job's --output file");
  arguments.input = input.resolve(arguments.output.value_or("/dev/stdout"), OutputKind::vectors);
  if (arguments.output) {
    arguments.format = detect_output_format(*arguments.output);
    if (arguments.request.answer_count > 0 && arguments.format == OutputFormat::npy) {
      fail("a .npy file cannot hold --answers: write .jsonl, .csv or .parquet");
    }
    PartialFile::check_writable(*arguments.output);
  }
  return arguments;
}

// Tokenizes the input without running the model, and throws for the first text that exceeds the
// window.
void validate_lengths(const EmbedArguments& arguments, std::uint64_t row_count) {
  const Pipeline pipeline(arguments.options);
  const Request& request = arguments.request;
  const std::vector<std::string> instructions = pipeline.validate_instructions(request);

  TextReader reader(arguments.input);
  for (std::int64_t completed_count = 0; const auto row = reader.next(); ++completed_count) {
    request.progress("Checking lengths", completed_count, row_count);
    try {
      for (const std::string& instruction : instructions) {
        static_cast<void>(pipeline.tokenize_input(row->text, instruction, request.role));
      }
    } catch (const InputError& error) {
      fail("{}: {}", row->source_location.describe(), error.what());
    }
  }
}

// Reads the entire input if it is rereadable, so that an invalid row fails before any embedding.
InputCursor validate_input(const EmbedArguments& arguments) {
  InputCursor end_cursor;
  if (!std::ranges::all_of(arguments.input.sources, can_read_twice)) return end_cursor;
  ChunkReader reader(arguments.input, arguments.request.instructions.size());
  while (const auto chunk = reader.next()) {
    end_cursor = chunk->end_cursor;
    arguments.request.progress("Checking rows", end_cursor.row_count, 0);
  }
  if (end_cursor.row_count > 0 && arguments.options.recipe.overflow == "error") {
    validate_lengths(arguments, end_cursor.row_count);
  }
  return end_cursor;
}

std::string append_resume_hint(const Error& error, const VectorFile& file) {
  return error.what() +
         std::string(file.can_resume() ? "; the rows so far are kept for --resume" : "");
}

void update_statistics(JobStatistics& statistics, const Chunk& chunk,
                       const Embeddings& embeddings) {
  statistics.cursor = chunk.end_cursor;
  statistics.long_row_count += embeddings.long_texts;
  for (const int token_count : embeddings.tokens) statistics.token_count += token_count;
  statistics.empty_row_count += std::ranges::count(embeddings.tokens, 0) / embeddings.instructions;
}

class EmbedJob {
 public:
  // Validates the input before loading the model, which may require a slow download.
  explicit EmbedJob(const EmbedArguments& arguments)
      : arguments_(arguments),
        end_cursor_(validate_input(arguments)),
        reader_(arguments.input, arguments.request.instructions.size()),
        next_chunk_(read_first_chunk()),
        embedder_(arguments.options),
        encoder_{arguments.format,
                 arguments.dtype,
                 arguments.request.instructions,
                 static_cast<std::size_t>(embedder_.dimensions()),
                 embedder_.fingerprint(),
                 arguments.request.answer_count > 0},
        summary_{.embedder = embedder_, .output = arguments.output} {}

  const EmbedSummary& write_to_stdout() {
    run([](std::string_view bytes, const JobStatistics&) { print(bytes); });
    return summary_;
  }

  const EmbedSummary& write_to_file(const std::string& path) {
    std::string settings_hash =
        compute_settings_digest(embedder_, arguments_.request, arguments_.dtype);
    if (encoder_.has_answers) {
      settings_hash =
          compute_digest(settings_hash + std::to_string(arguments_.request.answer_count));
    }
    VectorFile file(path, encoder_, {settings_hash, end_cursor_.digest}, arguments_.resume);
    skip_saved_rows(file);
    set_interruption_message("forevec: interrupted; rerun the command with --resume to continue\n");
    try {
      run([&](std::string_view bytes, const JobStatistics& statistics) {
        file.append(bytes, statistics);
      });
      file.commit();
    } catch (const InputError& error) {
      file.discard_if_short();
      throw InputError(append_resume_hint(error, file));
    } catch (const Error& error) {
      throw Error(append_resume_hint(error, file));
    }
    set_interruption_message(nullptr);
    return summary_;
  }

 private:
  Chunk read_first_chunk() {
    std::optional<Chunk> chunk = reader_.next();
    if (chunk) return std::move(*chunk);
    const auto& sources = arguments_.input.sources;
    fail("{} has no rows", sources.size() == 1 ? sources[0].name() : "the input");
  }

  void skip_saved_rows(const VectorFile& file) {
    summary_.statistics = file.statistics();
    summary_.resumed_row_count = file.statistics().cursor.row_count;
    InputCursor cursor;
    for (; next_chunk_ && cursor.row_count < summary_.resumed_row_count;
         next_chunk_ = reader_.next()) {
      cursor = next_chunk_->end_cursor;
    }
    file.check_input_matches(cursor);
  }

  void run(const std::function<void(std::string_view, const JobStatistics&)>& write_chunk) {
    JobStatistics& statistics = summary_.statistics;
    if (next_chunk_) embedder_.prepare(arguments_.request);  // Excluded from the timing.
    auto last_time = Clock::now();
    embed_chunks(embedder_, arguments_.request, std::move(next_chunk_), reader_,
                 end_cursor_.row_count, [&](const Chunk& chunk, const Embeddings& embeddings) {
                   update_statistics(statistics, chunk, embeddings);
                   const auto start_time = std::exchange(last_time, Clock::now());
                   statistics.seconds +=
                       std::chrono::duration<double>(last_time - start_time).count();
                   write_chunk(encoder_.encode(chunk.ids, embeddings), statistics);
                 });
    require_unchanged_input();
  }

  // The digest also detects a write that restored the file's size and modification time.
  void require_unchanged_input() const {
    for (const Source& source : arguments_.input.sources) source.require_unchanged();
    if (end_cursor_.row_count > 0 && summary_.statistics.cursor != end_cursor_) {
      fail(
          "the input changed while it was in use: {} rows were checked, but {} other rows were "
          "read",
          end_cursor_.row_count, summary_.statistics.cursor.row_count);
    }
  }

  const EmbedArguments& arguments_;
  InputCursor end_cursor_;  // Empty if the input can be read only once.
  ChunkReader reader_;
  std::optional<Chunk> next_chunk_;  // The first chunk not yet embedded.
  Embedder embedder_;
  VectorEncoder encoder_;
  EmbedSummary summary_;
};

}  // namespace

void run_embed_command(CommandLine& parser) {
  const EmbedArguments arguments = parse_embed_arguments(parser);
  EmbedJob job(arguments);
  const EmbedSummary& summary =
      arguments.output ? job.write_to_file(*arguments.output) : job.write_to_stdout();
  log_message(summary.format_text());
  if (arguments.output_json && arguments.output) print(summary.format_json());
}

}  // namespace forevec::cli
