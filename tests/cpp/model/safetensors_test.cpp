#include "model/safetensors.h"

#include <gmock/gmock.h>

#include <cmath>
#include <cstdint>
#include <filesystem>
#include <numeric>
#include <string>
#include <vector>

#include "support/input_error.h"
#include "support/tiny_model.h"

namespace forevec::test {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;

// Decodes a 16-bit float as defined in IEEE 754.
float decode_half(int bits, int fraction_bits) {
  const int max_exponent = (1 << (15 - fraction_bits)) - 1;
  const int exponent = (bits >> fraction_bits) & max_exponent;
  const double fraction = std::ldexp(bits % (1 << fraction_bits), -fraction_bits);
  double magnitude =
      std::ldexp(fraction + (exponent > 0), std::max(exponent, 1) - (max_exponent / 2));
  if (exponent == max_exponent) magnitude = fraction == 0 ? INFINITY : NAN;
  return static_cast<float>(bits >= 0x8000 ? -magnitude : magnitude);
}

class SafetensorsTest : public testing::Test {
 protected:
  Safetensors open_file(const std::string& bytes) const {
    return Safetensors(directory.write("x.safetensors", bytes));
  }
  std::string get_open_error(const std::string& bytes) const {
    return get_input_error([&] { return open_file(bytes); });
  }
  std::string get_index_error(const std::string& weight_map) const {
    const auto index = directory.write("x.index.json", R"({"weight_map": )" + weight_map + "}");
    return get_input_error([&] { return Safetensors(index); });
  }

  const TemporaryDirectory directory;
  const std::string small_file = serialize_safetensors({{"a", {{2, 3}, {1, 2, 3, 4, 5, 6}}}});
};

TEST_F(SafetensorsTest, TypedRowsKeepStoredTypeAndBytes) {
  for (const auto& [name, dtype] :
       {std::pair{"F16", FloatType::f16}, std::pair{"BF16", FloatType::bf16}}) {
    const Safetensors file = open_file(serialize_safetensors(
        fmt::format(R"({{"a":{{"dtype":"{}","shape":[3,2],"data_offsets":[0,12]}}}})", name),
        "aabbccddeeff"));
    const TypedMatrix rows = file.get("a", {3, 2}).read_typed_rows(1, 2);
    EXPECT_EQ(rows.dtype, dtype);
    EXPECT_EQ(std::string(static_cast<const char*>(rows.data.get()), 8), "ccddeeff");
    EXPECT_THROW(static_cast<void>(file.get("a", {3, 2}).read_typed_rows(2, 2)), Error);
  }
}

TEST_F(SafetensorsTest, ConvertsEveryHalfPrecisionValue) {
  std::vector<std::uint16_t> bit_patterns(1 << 16);
  std::ranges::iota(bit_patterns, 0);
  for (const auto& [type, fraction_bits] : {std::pair{"F16", 10}, std::pair{"BF16", 7}}) {
    const Safetensors file = open_file(serialize_safetensors(
        fmt::format(R"({{"a":{{"dtype":"{}","shape":[65536],"data_offsets":[0,131072]}}}})", type),
        {reinterpret_cast<const char*>(bit_patterns.data()), 2 * bit_patterns.size()}));
    std::vector<float> values(bit_patterns.size() - 1);
    file.get("a", {65536}).read(1, values);
    for (int bits = 1; bits < 1 << 16; ++bits) {
      const float expected = decode_half(bits, fraction_bits);
      const float value = values[bits - 1];
      ASSERT_TRUE(std::isnan(expected) ? std::isnan(value) : value == expected)
          << type << " " << bits;
    }
  }
}

TEST_F(SafetensorsTest, ReadsRowsAndColumns) {
  const Tensor tensor = open_file(small_file).get("a", {2, 3});
  EXPECT_THAT(tensor.read_rows(1, 1).values, ElementsAre(4, 5, 6));
  EXPECT_THAT(tensor.read_columns(1, 2).values, ElementsAre(2, 5, 3, 6));
}

TEST_F(SafetensorsTest, RejectsFileTruncatedAtAnyOffset) {
  for (std::size_t size = 0; size < small_file.size(); ++size) {
    EXPECT_THAT(get_open_error(small_file.substr(0, size)),
                HasSubstr("x.safetensors is truncated"));
  }
}

TEST_F(SafetensorsTest, RejectsFileTruncatedAfterOpen) {
  const Tensor tensor = open_file(small_file).get("a", {2, 3});
  std::filesystem::resize_file(directory / "x.safetensors", small_file.size() - 1);
  EXPECT_THAT([&] { return tensor.read(); },
              testing::ThrowsMessage<Error>(HasSubstr("x.safetensors was overwritten")));
}

TEST_F(SafetensorsTest, ErrorIdentifiesOtherFileTypes) {
  EXPECT_THAT(get_open_error("version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n"),
              HasSubstr("x.safetensors is a Git LFS pointer"));
  EXPECT_THAT(get_open_error("<!DOCTYPE html>"),
              HasSubstr("x.safetensors is not a safetensors file"));
  EXPECT_THAT(get_open_error(small_file + "x"), HasSubstr("x.safetensors is corrupt"));
}

TEST_F(SafetensorsTest, RejectsInconsistentHeaders) {
  const auto expect_header_error = [&](const char* type, const char* shape, const char* range,
                                       const char* expected_message) {
    const std::string header = fmt::format(
        R"({{"a": {{"dtype": "F32", "shape": [1], "data_offsets": [0, 4]}},
             "b": {{"dtype": "{}", "shape": [{}], "data_offsets": [{}]}}}})",
        type, shape, range);
    EXPECT_THAT(get_open_error(serialize_safetensors(header, "12345678")),
                AllOf(HasSubstr("x.safetensors"), HasSubstr(expected_message)));
  };
  expect_header_error("F32", "2", "4, 8", "do not span its 8 bytes");
  expect_header_error("F32", "1", "-4, 0", "do not span");
  expect_header_error("F32", "1", "4", "do not span");
  expect_header_error("F32", "1", "2, 6", "overlap");
  expect_header_error("F16", "1", "6, 8", "gap");
  expect_header_error("F32", "-1, -1", "4, 8", "not a valid tensor shape");
  expect_header_error("F32", "4294967296, 4294967296", "4, 4", "not a valid tensor shape");
  expect_header_error("F32", "1000000000000", "4, 4000000000004", "truncated");
  expect_header_error("Q4", "1", "4, 8", "unknown type");
}

TEST_F(SafetensorsTest, RejectsQuantizedDtype) {
  const Safetensors file = open_file(serialize_safetensors(
      R"({"a": {"dtype": "I8", "shape": [1], "data_offsets": [0, 1]}})", "x"));
  EXPECT_THAT(get_input_error([&] { return file.get("a", {1}); }), HasSubstr("unquantised"));
}

TEST_F(SafetensorsTest, RejectsShardsOutsideDirectory) {
  const std::string absolute_path = directory.write("x.safetensors", small_file);
  EXPECT_EQ(get_index_error(R"({"a": "x.safetensors"})"), "no error");
  for (const std::string& name : std::vector<std::string>{
           absolute_path, "../x.safetensors", "..", "", R"(x.safetensors\u0000.safetensors)"}) {
    EXPECT_THAT(get_index_error(R"({"a": ")" + name + R"("})"),
                AllOf(HasSubstr("x.index.json"), HasSubstr("in the index's directory")));
  }
}

TEST_F(SafetensorsTest, RejectsShardsThatMismatchIndex) {
  directory.write("x.safetensors", small_file);
  const std::string two_shard_map = R"({"a": "x.safetensors", "b": "y.safetensors"})";
  EXPECT_THAT(get_index_error(two_shard_map),
              AllOf(HasSubstr("cannot open"), HasSubstr("y.safetensors")));
  directory.write("y.safetensors", small_file);
  EXPECT_THAT(get_index_error(two_shard_map), HasSubstr("is also in"));
  directory.write("y.safetensors", serialize_safetensors({{"c", {{1}, {1}}}}));
  EXPECT_THAT(get_index_error(two_shard_map),
              HasSubstr(R"("weight_map.b" is not in "y.safetensors")"));
}

}  // namespace
}  // namespace forevec::test
