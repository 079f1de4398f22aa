#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <chrono>
#include <filesystem>
#include <fstream>
#include <string>
#include <thread>
#include <tuple>

#include "base/cache.h"
#include "base/digest.h"
#include "base/directory.h"
#include "base/file.h"
#include "base/verified_file.h"
#include "support/input_error.h"
#include "support/temporary_directory.h"

namespace forevec {
namespace {

namespace fs = std::filesystem;
using testing::HasSubstr;

std::ptrdiff_t count_files(const fs::path& directory) {
  return std::distance(fs::directory_iterator(directory), fs::directory_iterator());
}

TEST(File, ErrorsIncludeFilePath) {
  const test::TemporaryDirectory directory;
  const fs::path path = directory.write("short", "abc");
  std::array<std::byte, 4> bytes{};
  EXPECT_THAT(test::get_input_error([&] { File(path).read(0, bytes); }),
              HasSubstr("short is truncated"));
  EXPECT_THAT(test::get_input_error([&] { return read_file(path, 2); }),
              HasSubstr("short has 3 bytes"));
  EXPECT_THAT(test::get_input_error([&] { return read_file(directory / "missing", 9); }),
              HasSubstr("missing: No such file"));
  EXPECT_THAT(test::get_input_error([&] { return read_file(directory.path(), 9); }),
              HasSubstr("is not a file"));
}

TEST(AtomicFile, ReplacesOldFileOnlyOnCommit) {
  const test::TemporaryDirectory directory;
  const fs::path path = directory.write("file", "old");
  AtomicFile(path).write("uncommitted");
  EXPECT_EQ(read_file(path, 9), "old");
  EXPECT_EQ(count_files(directory.path()), 1);

  AtomicFile file(path);
  file.write("new");
  file.commit();
  EXPECT_EQ(read_file(path, 9), "new");
  EXPECT_EQ(count_files(directory.path()), 1);
}

TEST(Digest, FileDigestEqualsContentDigest) {
  const test::TemporaryDirectory directory;
  const std::string content(600'000, 'x');
  EXPECT_EQ(VerifiedFile(directory.write("file", content)).get_digest(), compute_digest(content));
  EXPECT_EQ(compute_digest(""), "99aa06d3014798d86001c324468d497f");  // XXH3-128's published value.
}

class VerifiedFileTest : public testing::Test {
 protected:
  // File timestamps advance only once per kernel tick.
  VerifiedFileTest() { std::this_thread::sleep_for(std::chrono::milliseconds(20)); }

  [[nodiscard]] std::string read_content() const {
    std::string content(3, '\0');
    file.read(0, std::as_writable_bytes(std::span(content)));
    return content;
  }

  void expect_overwritten() const {
    EXPECT_THAT([&] { return read_content(); },
                testing::ThrowsMessage<Error>(HasSubstr("file was overwritten")));
  }

  const test::TemporaryDirectory directory;
  const fs::path path = directory.write("file", "old");
  const VerifiedFile file{path};
};

TEST_F(VerifiedFileTest, ReadThrowsAfterWriteWithRestoredModificationTime) {
  const auto time = fs::last_write_time(path);
  std::fstream(path) << "new";
  fs::last_write_time(path, time);
  expect_overwritten();
  EXPECT_THROW(std::ignore = file.get_digest(), Error);
}

TEST_F(VerifiedFileTest, ReadThrowsAfterWriteWithCachedDigest) {
  EXPECT_EQ(file.get_digest(), compute_digest("old"));
  std::fstream(path) << "new";
  expect_overwritten();
}

TEST_F(VerifiedFileTest, ReadThrowsAfterTruncation) {
  fs::resize_file(path, 1);
  expect_overwritten();
}

TEST_F(VerifiedFileTest, ReadAndDigestAreUnchangedAfterPathIsReplaced) {
  write_atomically(path, "new");
  EXPECT_EQ(read_content(), "old");
  EXPECT_EQ(file.get_digest(), compute_digest("old"));
}

TEST_F(VerifiedFileTest, ReadSucceedsAfterMetadataOnlyChange) {
  EXPECT_EQ(file.get_digest(), compute_digest("old"));
  fs::last_write_time(path, fs::file_time_type::clock::now());
  fs::permissions(path, fs::perms::owner_read);
  EXPECT_EQ(read_content(), "old");
}

TEST(Cache, EntriesAreOwnerOnlyInWorldReadableDirectory) {
  const test::TemporaryDirectory directory;
  fs::permissions(directory.path(), static_cast<fs::perms>(0755));
  const Cache cache(directory.path(), 2500);
  cache.store("old", std::vector<std::byte>(1));
  fs::permissions(*fs::directory_iterator(directory.path()), static_cast<fs::perms>(0644));
  cache.store("new", std::vector<std::byte>(1));
  ASSERT_EQ(count_files(directory.path()), 2);
  for (const auto& entry : fs::directory_iterator(directory.path())) {
    EXPECT_EQ(entry.status().permissions(), static_cast<fs::perms>(0600));
  }
}

TEST(Cache, DirectoryHasOwnerOnlyPermissions) {
  const test::TemporaryDirectory directory;
  Cache(directory / "cache", 2500).store("key", std::vector<std::byte>(1));
  EXPECT_EQ(std::filesystem::status(directory / "cache").permissions(),
            std::filesystem::perms::owner_all);
}

TEST(Cache, EvictsOnlyLeastRecentlyUsedEntries) {
  const test::TemporaryDirectory directory;
  const fs::path unrelated_file = directory.write("notes.txt", std::string(5000, 'x'));
  const Cache cache(directory.path(), 2500);
  const std::vector<std::byte> entry(1000);
  cache.store("used", entry);
  cache.store("unused", entry);
  for (const auto& file : fs::directory_iterator(directory.path())) {
    fs::last_write_time(file, file.last_write_time() - std::chrono::hours(1));
  }
  ASSERT_TRUE(cache.find("used"));
  cache.store("new", entry);
  cache.store("too large", std::vector<std::byte>(2500));

  EXPECT_TRUE(cache.find("used"));
  EXPECT_TRUE(cache.find("new"));
  EXPECT_FALSE(cache.find("unused"));
  EXPECT_FALSE(cache.find("too large"));
  EXPECT_TRUE(fs::exists(unrelated_file));
}

TEST(Cache, AmortizedStoresStayWithinSizeLimit) {
  const test::TemporaryDirectory directory;
  constexpr std::uintmax_t size_limit = 20'000;
  Cache cache(directory.path(), size_limit);
  cache.store("large", std::vector<std::byte>(19'000));
  for (int index = 0; index < 20; ++index) {
    cache.store_amortized(std::to_string(index), std::vector<std::byte>(60));
    std::uintmax_t total_size = 0;
    for (const auto& file : fs::directory_iterator(directory.path()))
      total_size += file.file_size();
    EXPECT_LE(total_size, size_limit);
    EXPECT_TRUE(cache.find(std::to_string(index)));
  }
  cache.store_amortized("too large", std::vector<std::byte>(size_limit));
  EXPECT_FALSE(cache.find("too large"));
}

}  // namespace
}  // namespace forevec
