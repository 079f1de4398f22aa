#include <gmock/gmock.h>

#include <filesystem>
#include <fstream>
#include <string>
#include <vector>

#include "base/file.h"
#include "io/csv.h"
#include "io/dtype.h"
#include "io/vector_file.h"
#include "support/input_error.h"
#include "support/temporary_directory.h"

namespace forevec {
namespace {

namespace fs = std::filesystem;
using testing::HasSubstr;

TEST(Csv, EscapesSpreadsheetFormulas) {
  for (const std::string text : {"=1+1", "+a", "-1+2", "@a", "\t=a", " \r\n=a"}) {
    EXPECT_EQ(quote_csv_field(text), "\"'" + text + "\"");
  }
  for (const std::string text : {"", "-5", "a=b", "007"}) {
    EXPECT_EQ(quote_csv_field(text), "\"" + text + "\"");
  }
  EXPECT_EQ(quote_csv_field("a\",=b"), "\"a\"\",=b\"");
}

TEST(Dtypes, EncodesEachVectorIndependently) {
  const auto format_vector = [](const std::vector<float>& vector, Dtype dtype) {
    std::string text;
    append_formatted_vector(text, vector, dtype);
    return text;
  };
  const std::vector<float> vector{0.1F, -0.5F, 0, 0, 0, 0, 0, 0.25F, 0.5F};
  EXPECT_EQ(format_vector(vector, Dtype::float32), "0.1,-0.5,0,0,0,0,0,0.25,0.5");
  EXPECT_EQ(format_vector(vector, Dtype::float16), "0.099975586,-0.5,0,0,0,0,0,0.25,0.5");
  EXPECT_EQ(format_vector(vector, Dtype::int8), "25,-127,0,0,0,0,0,64,127");
  EXPECT_EQ(format_vector(vector, Dtype::binary), "129,128");
  EXPECT_EQ(format_vector({0, 0}, Dtype::int8), "0,0");
}

class VectorFileTest : public testing::Test {
 protected:
  // Checkpoints "first" and leaves extra bytes after it, like a killed job.
  void simulate_interruption(double seconds) {
    VectorFile(path, encoder, digests, false)
        .append("first", {.cursor = {1, "d"}, .seconds = seconds});
    std::ofstream(directory / "out.jsonl.partial", std::ios::app) << "torn";
  }

  std::string get_open_error(const VectorFile::JobDigests& other_digests, bool resume) {
    return test::get_input_error(
        [&] { return VectorFile(path, encoder, other_digests, resume).statistics(); });
  }

  auto count_files() { return std::distance(fs::directory_iterator(directory.path()), {}); }

  test::TemporaryDirectory directory;
  fs::path path = directory.write("out.jsonl", "old");
  VectorEncoder encoder;
  VectorFile::JobDigests digests{"settings", "input"};
};

TEST_F(VectorFileTest, ResumesFromLastCheckpoint) {
  simulate_interruption(1);
  EXPECT_EQ(read_file(path, 99), "old");
  {
    VectorFile file(path, encoder, digests, true);
    EXPECT_EQ(file.statistics().cursor, (InputCursor{1, "d"}));
    file.append("!", {});
    file.commit();
  }
  EXPECT_EQ(read_file(path, 99), "first!");
  EXPECT_EQ(count_files(), 1);
}

TEST_F(VectorFileTest, RejectsMismatchedJobAndKeepsPartialFile) {
  simulate_interruption(3600);
  EXPECT_THAT(get_open_error({"settings", "other"}, true), HasSubstr("the input has changed"));
  EXPECT_THAT(get_open_error({"other", "input"}, true), HasSubstr("recipe"));
  EXPECT_THAT(get_open_error(digests, false), HasSubstr("pass --resume"));
  EXPECT_EQ(VectorFile(path, encoder, digests, true).statistics().cursor.row_count, 1);
}

TEST_F(VectorFileTest, RestartsAfterShortInterruptedRun) {
  simulate_interruption(1);
  EXPECT_EQ(VectorFile(path, encoder, digests, false).statistics().cursor.row_count, 0);
  EXPECT_EQ(count_files(), 1);
}

TEST_F(VectorFileTest, RestartsIfPartialFileIsMissing) {
  simulate_interruption(3600);
  fs::remove(directory / "out.jsonl.partial");
  EXPECT_EQ(VectorFile(path, encoder, digests, true).statistics().cursor.row_count, 0);
}

void flip_bit(const fs::path& path, std::size_t offset) {
  std::string content = read_file(path, 1 << 24);
  content[offset] ^= 1;
  std::ofstream(path) << content;
}

TEST_F(VectorFileTest, BitFlipBlocksResumeButNotRestart) {
  for (const char* name : {"out.jsonl.partial", "out.jsonl.resume"}) {
    simulate_interruption(3600);
    const std::size_t size = name == std::string_view("out.jsonl.partial")
                                 ? std::string_view("first").size()
                                 : fs::file_size(directory / name);
    for (std::size_t offset = 0; offset + 1 < size; ++offset) {
      flip_bit(directory / name, offset);
      EXPECT_THAT(get_open_error(digests, true), HasSubstr("is corrupt")) << name << offset;
      flip_bit(directory / name, offset);
    }
    EXPECT_EQ(VectorFile(path, encoder, digests, true).statistics().cursor.row_count, 1);
    flip_bit(directory / name, 0);
    EXPECT_EQ(VectorFile(path, encoder, digests, false).statistics().cursor.row_count, 0);
  }
}

TEST_F(VectorFileTest, ChecksumSpansBlocksAndResumedRuns) {
  const std::string chunk(700'000, 'a');
  for (std::uint64_t row_count = 0; row_count < 4; ++row_count) {
    VectorFile file(path, encoder, digests, true);
    ASSERT_EQ(file.statistics().cursor.row_count, row_count);
    file.append(chunk, {.cursor = {row_count + 1, "d"}});
  }
  VectorFile file(path, encoder, digests, true);
  flip_bit(directory / "out.jsonl.partial", 5);
  EXPECT_THAT([&] { file.commit(); }, testing::ThrowsMessage<Error>(HasSubstr("corrupted")));
  EXPECT_EQ(read_file(path, 99), "old");
}

TEST_F(VectorFileTest, DiscardsOnlyShortRuns) {
  for (const double seconds : {1, 3600}) {
    simulate_interruption(seconds);
    VectorFile(path, encoder, digests, true).discard_if_short();
    EXPECT_EQ(count_files(), seconds == 1 ? 1 : 3);
  }
}

TEST_F(VectorFileTest, RejectsConcurrentJob) {
  VectorFile first_file(path, encoder, digests, false);
  EXPECT_THAT(get_open_error(digests, true), HasSubstr("another job is writing"));
  first_file.append("new", {});
  first_file.commit();
  EXPECT_EQ(read_file(path, 99), "new");
}

TEST_F(VectorFileTest, PreservesSymlinkAndPermissions) {
  const auto private_permissions = fs::perms::owner_read | fs::perms::owner_write;
  fs::permissions(path, private_permissions);
  fs::create_symlink(path, directory / "link.jsonl");
  VectorFile file(directory / "link.jsonl", encoder, digests, false);
  file.append("new", {});
  file.commit();
  EXPECT_TRUE(fs::is_symlink(directory / "link.jsonl"));
  EXPECT_EQ(read_file(path, 99), "new");
  EXPECT_EQ(fs::status(path).permissions(), private_permissions);
}

}  // namespace
}  // namespace forevec
