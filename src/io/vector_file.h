#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>

#include "io/chunks.h"
#include "io/partial_file.h"
#include "io/vector_encoder.h"

namespace forevec {

// Cumulative statistics of a job, including resumed runs.
struct JobStatistics {
  InputCursor cursor;
  std::int64_t empty_row_count = 0;
  std::int64_t long_row_count = 0;
  std::int64_t token_count = 0;
  double seconds = 0;
};

// The resumable output file of an embedding job.
class VectorFile {
 public:
  // Digests that must match for a job to resume.
  struct JobDigests {
    std::string settings;
    std::string input;  // Empty if the input can be read only once.
  };

  // Without `resume`, an interrupted job's output is discarded if it took at most a minute;
  // otherwise this throws.
  VectorFile(const std::filesystem::path& path, const VectorEncoder& encoder, JobDigests digests,
             bool resume);

  // Statistics of the rows in the file.
  [[nodiscard]] const JobStatistics& statistics() const { return statistics_; }

  // Throws unless `cursor`, from rereading the input, equals the saved cursor.
  void check_input_matches(const InputCursor& cursor) const;

  void append(std::string_view bytes, const JobStatistics& statistics);
  void commit();

  // Deletes the partial output unless the job has run for over a minute.
  void discard_if_short();

  // True if a checkpoint exists.
  [[nodiscard]] bool can_resume() const { return file_.checkpoint_state().has_value(); }

 private:
  [[noreturn]] void reject_resume(std::string_view changed_item) const;
  void save_checkpoint();

  PartialFile file_;
  const VectorEncoder& encoder_;
  JobDigests digests_;
  JobStatistics statistics_;
  std::chrono::steady_clock::time_point next_checkpoint_time_;
};

}  // namespace forevec
