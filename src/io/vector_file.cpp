#include "io/vector_file.h"

#include <fmt/format.h>

#include <utility>

#include "base/fail.h"
#include "base/file.h"
#include "base/json.h"

namespace forevec {
namespace fs = std::filesystem;
namespace {

constexpr double max_discardable_seconds = 60;
constexpr std::chrono::seconds checkpoint_interval(1);

JobStatistics parse_statistics(const Json& state) {
  return {.cursor = {static_cast<std::uint64_t>(state.get<std::int64_t>("rows")),
                     state.get<std::string>("digest")},
          .empty_row_count = state.get<std::int64_t>("empty_rows"),
          .long_row_count = state.get<std::int64_t>("long_rows"),
          .token_count = state.get<std::int64_t>("tokens"),
          .seconds = state.get<double>("seconds")};
}

}  // namespace

VectorFile::VectorFile(const fs::path& path, const VectorEncoder& encoder, JobDigests digests,
                       bool resume)
    : file_(path), encoder_(encoder), digests_(std::move(digests)) {
  if (resume && file_.is_corrupt()) {
    fail(
        "cannot resume: {} or its .resume file is corrupt, or is from an older version; run the "
        "command without --resume to start again",
        file_.partial_path().string());
  }
  if (file_.checkpoint_state()) {
    const Json state = Json::parse(*file_.checkpoint_state(), file_.path().string() + ".resume");
    const JobStatistics saved_statistics = parse_statistics(state);
    if (resume) {
      const auto input_digest = state.get<std::string>("input");
      if (!input_digest.empty() && !digests_.input.empty() && input_digest != digests_.input)
        reject_resume("input");
      if (state.get<std::string>("settings") != digests_.settings) {
        reject_resume("model, recipe, instruction, precision or dtype");
      }
      statistics_ = saved_statistics;
      file_.resume();
      return;
    }
    if (saved_statistics.seconds > max_discardable_seconds) {
      fail("{} holds {} rows of an interrupted job; pass --resume to continue, or delete it",
           file_.partial_path().string(), saved_statistics.cursor.row_count);
    }
  }
  file_.restart(encoder_.encode_header(0));
}

void VectorFile::check_input_matches(const InputCursor& cursor) const {
  if (cursor != statistics_.cursor) reject_resume("input");
}

void VectorFile::append(std::string_view bytes, const JobStatistics& statistics) {
  file_.append(bytes);
  statistics_ = statistics;
  if (std::chrono::steady_clock::now() >= next_checkpoint_time_) save_checkpoint();
}

void VectorFile::commit() {
  file_.verify_checksum();
  if (encoder_.format != OutputFormat::parquet) {
    file_.rewrite_header(encoder_.encode_header(statistics_.cursor.row_count));
    file_.commit();
    return;
  }
  save_checkpoint();
  AtomicFile parquet(file_.path());
  encoder_.convert_to_parquet(file_.partial_path(),
                              [&](std::string_view bytes) { parquet.write(bytes); });
  parquet.commit();
  std::error_code ignored_error;
  fs::permissions(file_.path(), fs::status(file_.partial_path()).permissions(), ignored_error);
  file_.discard();
}

void VectorFile::discard_if_short() {
  if (statistics_.seconds <= max_discardable_seconds) file_.discard();
}

void VectorFile::reject_resume(std::string_view changed_item) const {
  fail("cannot resume: the {} has changed; change it back, or delete {} to start again",
       changed_item, file_.partial_path().string());
}

void VectorFile::save_checkpoint() {
  file_.save_checkpoint(fmt::format(R"({{"settings":"{}","input":"{}","rows":{},"digest":"{}",)"
                                    R"("empty_rows":{},"long_rows":{},"tokens":{},"seconds":{}}})",
                                    digests_.settings, digests_.input, statistics_.cursor.row_count,
                                    statistics_.cursor.digest, statistics_.empty_row_count,
                                    statistics_.long_row_count, statistics_.token_count,
                                    statistics_.seconds));
  next_checkpoint_time_ = std::chrono::steady_clock::now() + checkpoint_interval;
}

}  // namespace forevec
